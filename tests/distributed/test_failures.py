"""Ranks that disagree, die or fall silent."""

import gc
import os
import signal
import socket
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, run_ranks
from support import in_fork, run_python, use_chip


def ones(count, dtype=torch.float32):
    return torch.ones(count, dtype=dtype, device="npu")


def raises(message, code):
    return pytest.raises(dist.DistBackendError, match=f"(?s){message}.*{code} DIST")


@on_ranks(3)
def test_every_rank_learns_of_a_disagreement_and_can_go_on(rank, size):
    odd = rank == 1
    x = ones(6)
    with raises(r"collective \(ranks 0 and 2: all_reduce; rank 1: broadcast\)", "ERR02001"):
        dist.broadcast(x, 0) if odd else dist.all_reduce(x)
    with raises(r"collective \(ranks 0 and 2: barrier; rank 1: all_reduce\)", "ERR02001"):
        dist.all_reduce(x) if odd else dist.barrier()
    with raises(r"dtype \(ranks 0 and 2: float16; rank 1: bfloat16\)", "ERR02002"):
        dist.all_reduce(ones(6, torch.bfloat16 if odd else torch.float16))
    with raises(r"size \(ranks 0 and 2: 6 elements; rank 1: 900000 elements\)", "ERR02003"):
        dist.all_reduce(ones(900000) if odd else x, async_op=True).wait()
    with raises(r"reduction \(ranks 0 and 2: SUM; rank 1: MAX\)", "ERR02001"):
        dist.all_reduce(x, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM)
    with raises(r"root \(ranks 0 and 2: root is rank 0; rank 1: root is rank 1\)", "ERR02001"):
        dist.broadcast(x, int(odd))
    with raises("rank 1 has 3 elements for rank 0, which expects 2", "ERR02003"):
        dist.all_gather_single(x, ones(2 + odd))
    with raises("rank 1 has 3 elements for rank 1, which expects 2", "ERR02003"):
        dist.all_to_all_single(x, ones(6), None, [2, 3, 1] if odd else None)
    with raises(r"number of tensors \(ranks 0 and 2: fewer; rank 1: more\)", "ERR02001"):
        dist.group.WORLD.allreduce_coalesced([x, x] if odd else [x]).wait()
    dist.all_reduce(x)
    assert x.tolist() == [3] * 6


@on_ranks(3)
def test_messages_name_ranks_by_their_numbers_in_the_world(rank, size):
    pair = dist.new_group([1, 2])
    if rank == 0:
        return
    with raises(r"size \(rank 1: 1 element; rank 2: 2 elements\)", "ERR02003"):
        dist.all_reduce(ones(rank), group=pair)
    with raises("rank 1 sends 9 elements of float32, but rank 2 expects 4 elements", "ERR02003"):
        dist.send(ones(9), 2, pair) if rank == 1 else dist.recv(ones(4), 1, pair)
    with raises("dtype .*of int32, but rank 2 expects 4 elements of float32", "ERR02002"):
        dist.send(ones(4, torch.int32), 2, pair) if rank == 1 else dist.recv(ones(4), 1, pair)
    dist.barrier(pair)


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("count", [4, 2_000_000])
def test_a_dead_rank_makes_the_others_raise(when, count):
    def body(rank, size):
        x = ones(count)
        dist.barrier()
        if rank == 2:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            if when == "before":
                time.sleep(60)
        with raises("all_reduce: lost the connection to rank", "ERR02200") as caught:
            while True:
                dist.all_reduce(x)
        with raises("barrier: the group closed when all_reduce lost", "ERR02200"):
            dist.barrier()
        return str(caught.value).split(":")[1]

    reasons = run_ranks(3, body, exit_codes=[0, 0, -signal.SIGALRM])
    assert any("2" in reason for reason in reasons)


def test_a_dead_peer_ends_a_receive():
    use_chip("A2", lenient=True)

    def body(rank, size):
        if rank == 1:
            dist.recv(ones(1), 0)
            os._exit(3)
        from_anyone = dist.irecv(ones(1))
        dist.send(ones(1), 1)
        with raises("recv.* lost the connection to", "ERR02200"):
            dist.recv(ones(1), 1)
        with raises("recv.* lost the connection to", "ERR02200"):
            from_anyone.wait()

    run_ranks(2, body, exit_codes=[0, 3])


def test_a_receive_from_any_rank_ends_when_the_last_has_died():
    use_chip("A2", lenient=True)

    def body(rank, size):
        if rank == 1:
            os._exit(3)
        if rank == 2:
            time.sleep(0.3)
            dist.send(ones(1), 0)
            os._exit(3)
        assert dist.recv(ones(1)) == 2
        with raises("recv: lost the connection to any rank", "ERR02200"):
            dist.recv(ones(1))

    run_ranks(3, body, exit_codes=[0, 3, 3])


def test_a_late_rank_does_not_hide_a_dead_one():
    def body(rank, size):
        gate = dist.new_group([0, 1])
        if rank == 2:
            time.sleep(0.2)
            os._exit(3)
        if rank == 0:
            with raises("lost the connection to rank 2", "ERR02200"):
                dist.all_reduce(ones(1))
        dist.barrier(gate)

    run_ranks(3, body, exit_codes=[0, 0, 3])


@pytest.mark.parametrize("ending", ["kill", "abort"])
@pytest.mark.parametrize("leaver", [0, 1], ids=["receiver", "sender"])
def test_a_rank_may_leave_in_the_middle_of_a_message(leaver, ending):
    def body(rank, size):
        x, pids, gate = ones(1 << 24), [None] * size, dist.new_group()
        dist.all_gather_object(pids, os.getpid())
        abort = dist.group.WORLD._get_backend(x.device).abort
        signal.signal(signal.SIGUSR1, lambda *_: abort())
        dist.barrier(gate)
        with raises("(lost the connection|it was aborted)", "ERR02200"):
            while rank == 1:
                dist.send(x, 0)
            while True:
                work = dist.irecv(x.zero_(), 1)
                while not (x[0].item() or work.is_completed()):
                    pass
                if pids:
                    os.kill(pids[leaver], signal.SIGKILL if ending == "kill" else signal.SIGUSR1)
                    pids.clear()
                work.wait()
        if ending == "abort":
            dist.barrier(gate)

    codes = [-signal.SIGKILL if ending == "kill" and rank == leaver else 0 for rank in range(2)]
    run_ranks(2, body, exit_codes=codes)


@pytest.mark.parametrize("dying", [0, 1])
def test_children_do_not_hide_a_dead_rank(dying):
    """The children live until the survivor has noticed, and writes to the pipe."""
    reader, writer = os.pipe()

    def body(rank, size):
        group = dist.new_group()
        if rank == dying:
            os.posix_spawnp("head", ["head", "-c1"], os.environ, file_actions=to_pipe)
            if os.fork() == 0:
                os.read(reader, 1)
            os._exit(3)
        try:
            for each in (None, group):
                with raises(f"lost the connection to rank {dying}", "ERR02200"):
                    dist.barrier(each)
        finally:
            os.write(writer, b"\n\n")

    to_pipe = [(os.POSIX_SPAWN_DUP2, reader, 0)]
    with open(reader), open(writer):
        run_ranks(2, body, exit_codes=[3 * (rank == dying) for rank in range(2)])


@on_ranks(2)
def test_a_forked_child_cannot_use_or_harm_the_group(rank, size):
    def child():
        for call in (lambda: dist.all_reduce(x), lambda: dist.recv(x, 1 - rank), work.wait):
            with raises("the group belongs to process", "ERR02007"):
                call()
        dist.destroy_process_group()
        gc.collect()

    x = ones(1)
    work = dist.irecv(x, 1 - rank)
    in_fork(child)
    dist.barrier()
    dist.send(ones(1) * 5, 1 - rank)
    work.wait()
    assert x.item() == 5


@pytest.mark.parametrize("timeout", [timedelta(days=365 * 400), timedelta.max])
def test_a_timeout_may_be_centuries(timeout):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"

    def body(rank, size):
        dist.destroy_process_group()
        time.sleep(0.1 * rank)
        dist.init_process_group("cpu:gloo,npu:hccl", address, timeout, size, rank)
        x, made, changed = ones(1), dist.new_group(timeout=timeout), dist.new_group(backend="hccl")
        changed.set_timeout(timeout)
        options = dist.AllreduceOptions()
        options.timeout = timeout
        for group in (dist.group.WORLD, made, changed):
            time.sleep(0.05 * rank)
            dist.all_reduce(x, group=group)
            time.sleep(0.05 * rank)
            group.allreduce([x], options).wait(timeout)
        assert x.item() == 2**6

    run_ranks(2, body)


@on_ranks(4)
def test_silent_ranks_are_named_at_the_timeout(rank, size):
    hasty = dist.new_group()
    hasty.set_timeout(timedelta(seconds=0.3))
    if rank == 0:
        with raises("timed out after 300 ms waiting for ranks 1, 2 and 3", "ERR02011"):
            dist.all_reduce(ones(1), group=hasty)
    dist.barrier()
    with raises("(closed when|lost the connection to rank)", "ERR02200"):
        dist.barrier(hasty)


@on_ranks(2)
def test_a_wait_may_time_out_while_the_work_goes_on(rank, size):
    x = ones(1)
    if rank == 0:
        work = dist.all_reduce(x, async_op=True)
        with raises("still running after a wait of 20 ms", "ERR02011"):
            work.wait(timedelta(milliseconds=20))
        dist.send(ones(1), 1)
        work.wait()
    else:
        dist.recv(ones(1), 0)
        dist.all_reduce(x)
    assert x.item() == 2


@on_ranks(2)
def test_destroying_a_group_delivers_sends_and_ends_open_receives(rank, size):
    group, x = dist.new_group(), ones(1) * rank
    if rank == 1:
        dist.isend(x, 0, group)
    else:
        time.sleep(0.1)
        dist.recv(x, 1, group)
    never_sent = dist.irecv(ones(1), 1 - rank, group)
    dist.destroy_process_group(group)
    assert x.item() == 1
    with raises("(closed when it was destroyed|lost the connection to rank)", "ERR02200"):
        never_sent.wait()


@on_ranks(2)
def test_an_error_that_nothing_waits_for_is_raised_later(rank, size):
    gate = dist.new_group()
    work = dist.all_reduce(ones(1 + rank), async_op=True)
    with raises("all_reduce: ranks disagree on the size", "ERR02003"):
        torch.npu.synchronize()
    del work
    torch.npu.synchronize()

    if rank == 0:
        dist.all_reduce(ones(1), async_op=True)
    dist.barrier(gate)
    if rank == 1:
        with raises("ranks disagree on the size", "ERR02003"):
            dist.all_reduce(ones(2))
    cause = "lost the connection" if rank else "closed when nothing waited for this error: all_red"
    with raises(cause, "ERR02200"):
        dist.barrier()


@on_ranks(1)
def test_bfloat16_is_reduced_only_by_chips_that_have_it(rank, size):
    x = ones(2, torch.bfloat16)
    use_chip("310P")
    dist.broadcast(x, 0)
    with pytest.raises(RuntimeError, match="does not support bfloat16"):
        dist.all_reduce(x)


def test_a_process_ends_cleanly_with_work_under_way():
    """Both ranks live in one process here, and neither will ever get its message."""
    result = run_python(
        """
        import concurrent.futures, sys, torch, torch.distributed as dist
        store = dist.HashStore()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            groups = list(pool.map(lambda rank: dist.ProcessGroupHCCL(store, rank, 2), [0, 1]))
        for rank, group in enumerate(groups):
            group.recv([torch.ones(1).npu()], 1 - rank, 0).get_future().then(lambda _: print("end"))
        sys.exit(5)
        """,
        env={"FOOTHILL_CHIP": "A2", "GLOO_SOCKET_IFNAME": "lo"},
        check=False,
        timeout=120,
    )
    assert (result.returncode, result.stdout.count("end")) == (5, 2), result.stderr
