"""Signals that arrive while a rank waits for peers that never come."""

import contextlib
import os
import signal
import socket
import threading

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import on_ranks
from support import in_fork
from torch.nn.parallel import DistributedDataParallel


@contextlib.contextmanager
def signalled(handler=signal.default_int_handler, number=signal.SIGINT):
    signal.signal(number, handler)
    timer = threading.Timer(0.15, os.kill, [os.getpid(), number])
    timer.start()
    yield
    timer.join()


@on_ranks(2)
def test_ctrl_c_ends_any_wait_and_closes_the_group(rank, size):
    x = torch.ones(3, device="npu")

    def pending(group):
        return dist.all_reduce(x, group=group, async_op=True)

    waits = [
        lambda group: dist.all_reduce(x, group=group),
        lambda group: dist.barrier(group),
        lambda group: dist.send(x, 1, group),
        lambda group: dist.recv(x, 1, group),
        lambda group: pending(group).wait(),
        lambda group: pending(group).get_future().wait(),
        lambda group: pending(group).get_future().then(lambda done: done.value()).wait(),
        lambda group: (pending(group), torch.npu.synchronize()),
        lambda group: functional.all_reduce(x, "sum", group) + 1,
        lambda group: model(x).sum().backward(),
        lambda group: (pending(group), dist.destroy_process_group(group)),
    ]
    groups = [dist.new_group() for _ in waits]
    model = DistributedDataParallel(torch.nn.Linear(3, 3).npu(), process_group=groups[-2])
    for wait, group in zip(waits, groups, strict=True):
        if rank == 0:
            with pytest.raises(KeyboardInterrupt), signalled():
                wait(group)
            with pytest.raises(dist.DistBackendError, match="closed when it was interrupted"):
                group.allreduce([x]).wait()
        dist.barrier()

    if rank == 0:
        with pytest.raises(KeyboardInterrupt), signalled():
            dist.new_group()
    dist.barrier()


@on_ranks(2)
def test_a_programs_own_handlers_run(rank, size):
    x, gate, doomed = torch.ones(1, device="npu"), dist.new_group(), dist.new_group()

    def leave(*_):
        dist.destroy_process_group(doomed)
        raise SystemExit

    if rank == 0:
        # A handler that returns disturbs neither the collective nor a pending future.
        future = dist.all_reduce(x, async_op=True).get_future()
        with signalled(lambda *_: dist.barrier(gate)):
            dist.all_reduce(x)
        future.wait()
        with pytest.raises(SystemExit), signalled(leave, signal.SIGTERM):
            dist.barrier(doomed)
    else:
        dist.barrier(gate)
        dist.all_reduce(x)
        dist.all_reduce(x)
    assert x.item() == 4
    dist.barrier()


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_ends_init(rank, tmp_path):
    def body():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        for method in (f"file://{tmp_path}/store", f"tcp://127.0.0.1:{port}"):
            with pytest.raises(KeyboardInterrupt), signalled():
                dist.init_process_group("hccl", method, rank=rank, world_size=2)

    in_fork(body)
