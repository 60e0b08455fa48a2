"""Each cause of a race, and the call that cures it."""

import inspect
import threading

import numpy as np
import pytest
import torch
import torch_npu
from support import capture, races
from torch.npu import Stream, current_stream, stream

from foothill import _C


def here():
    return inspect.currentframe().f_back.f_lineno


def ones(*sizes, device="npu"):
    return torch.ones(sizes or 8, device=device)


def test_it_names_both_lines_and_the_missing_call():
    with races() as found:
        x, first = ones() * 2, here()
        with stream(Stream()):
            y, second = x.sin(), here()
    (race,) = found
    assert (race.operator, race.source.line) == ("sin", second)
    assert race.detail.startswith("a side stream reads memory while the default stream may still")
    assert race.detail.endswith(f"writing it for mul at {race.source.file}:{first}")
    assert "wait_stream" in race.fix
    assert torch.equal(y, x.sin())


CURES = {
    "wait_stream": lambda side: side.wait_stream(current_stream()),
    "wait_event": lambda side: side.wait_event(current_stream().record_event()),
    "plain event": lambda side: torch.Stream.wait_stream(side, current_stream()),
    "synchronize": lambda side: torch.npu.synchronize(),
    "empty_cache": lambda side: torch.npu.empty_cache(),
    "query": lambda side: current_stream().query(),
    "item": lambda side: ones(1).item(),
    "blocking copy": lambda side: torch.ones(1).npu(),
    "pageable copy": lambda side: torch.ones(1).to("npu", non_blocking=True),
    "nonzero": lambda side: ones().nonzero(),
}
NO_CURES = {
    "the wrong way": lambda side: current_stream().wait_stream(side),
    "the side stream's synchronize": lambda side: side.synchronize(),
    "another device": lambda side: torch.npu.synchronize(1),
    "an unrecorded event": lambda side: side.wait_event(torch.npu.Event()),
    "pinned copy": lambda side: ones().to("cpu", non_blocking=True),
}


@pytest.mark.parametrize("name", [*CURES, *NO_CURES])
def test_what_orders_two_streams(name):
    with races() as found:
        x, side = ones(), Stream()
        (CURES | NO_CURES)[name](side)
        with stream(side):
            x.add_(1)
    assert len(found) == (name in NO_CURES)


@pytest.mark.parametrize(
    ("alias", "racing"),
    [
        (lambda x: x.view(torch.uint8)[15:16], True),
        (lambda x: x.view(torch.uint8)[16:], False),
        (lambda x: torch.from_dlpack(x[3:]), True),
        (lambda x: x.new_empty(0).set_(x.untyped_storage()[8:16]), True),
        (lambda x: x.new_empty(0).set_(x.untyped_storage()[16:]), False),
        (lambda x: x[:0], False),
    ],
)
def test_bytes_are_compared(alias, racing):
    with races() as found:
        x = ones()
        other = alias(x)
        torch.npu.synchronize()
        x[:4].zero_()
        with stream(Stream()):
            other.clone()
    assert bool(found) == racing


def test_a_call_that_mixes_devices_is_an_error_and_no_race():
    with races() as found:
        x, y = ones(), torch.ones(1, device="npu:1")
        with pytest.raises(RuntimeError, match="same device"):
            x / y
    assert not found


def test_a_copy_between_devices_is_ordered_both_ways():
    with races() as found:
        x, y = ones(), ones(device="npu:1")
        y.copy_(x).add_(1)
        x.copy_(y.to(0).to(1)).add_(1)
    assert found == []


def test_backward_follows_each_nodes_stream():
    with races() as found:
        weight, side = ones().requires_grad_(), Stream()
        for _ in range(3):
            side.wait_stream(current_stream())
            with stream(side):
                y = weight.exp()
            current_stream().wait_stream(side)
            y.record_stream(current_stream())
            y.sum().backward()
            weight.grad.mul_(0.5)
    assert found == []


@pytest.mark.parametrize("cure", [None, "erased", "record_stream", "wait before", "wait after"])
def test_a_block_that_is_freed_and_reused(cure):
    with races() as found:
        x, side = ones(), Stream()
        side.wait_stream(current_stream())
        with stream(side):
            kept, used = x.sin(), here()
        if cure in ("record_stream", "erased"):
            x.record_stream(side)
        if cure == "erased":
            torch_npu.erase_stream(x, side)
        if cure == "wait before":
            current_stream().wait_stream(side)
        del x
        if cure == "wait after":
            current_stream().wait_stream(side)
        _, reused = torch.ones(8, device="npu"), here()
    assert len(found) == (cure in (None, "erased")) and kept.numel() == 8
    for race in found:
        assert race.source.line == reused and race.detail.endswith(f":{used}")
        assert "record_stream" in race.fix


def test_only_a_later_request_of_its_stream_and_size_class_gets_a_freed_block():
    with races() as found:
        x, older, side = ones(), torch.empty(8, device="npu"), Stream()
        side.wait_stream(current_stream())
        with stream(side):
            x.add_(1)
            del x
            ones()
        older.zero_()
        ones(1 << 20)
    assert found == []


def test_threads_are_seen_with_their_own_lines():
    def work():
        with stream(Stream()):
            lines.append((x.add_(1), here())[1])

    with races() as found:
        x, lines = ones(), []
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert [it.source.line for it in found] == lines


READS = {
    "item": lambda t, a: t[0].item(),
    "sum": lambda t, a: t.sum(),
    "cat": lambda t, a: torch.cat([torch.ones(1), t]),
    "clone": lambda t, a: t.clone(),
    "blocking copy": lambda t, a: on_side(t.npu),
    "from_numpy": lambda t, a: torch.from_numpy(a).clone(),
    "np.array": lambda t, a: np.asarray(t),
    "element": lambda t, a: a[1],
    "indices": lambda t, a: a[[1, 2]],
    "ufunc": lambda t, a: a[::-1] + 1,
    "function": lambda t, a: np.concatenate([a, a]),
    "iteration": lambda t, a: list(a),
    "text": lambda t, a: str(a),
}
WRITES = {
    "fill_": lambda t, a: t.fill_(1),
    "copy_": lambda t, a: t.copy_(torch.ones(8)),
    "out": lambda t, a: torch.neg(torch.ones(8), out=t),
    "assignment": lambda t, a: a.__setitem__(3, 1),
    "ufunc out": lambda t, a: np.add(1, np.ones(8), out=a),
    "copyto": lambda t, a: np.copyto(a, 1),
    "fill": lambda t, a: a.reshape(2, 4).fill(1),
}
NEITHER = {
    "views": lambda t, a: (t[1:].view(7, 1).t(), t.detach(), a[1:], np.reshape(a, (2, 4))),
    "shapes": lambda t, a: (torch.zeros_like(t), t.is_pinned(), a.shape, len(a), t.numpy()),
}


def on_side(work):
    with stream(Stream()):
        return work()


@pytest.mark.parametrize("name", [*READS, *WRITES, *NEITHER])
@pytest.mark.parametrize("to_host", [True, False])
def test_the_host_and_a_pending_copy(name, to_host):
    touch = (READS | WRITES | NEITHER)[name]
    with races() as found:
        x, pinned = ones(), torch.ones(8).pin_memory()
        array = pinned.numpy()
        (pinned.copy_(x, True) if to_host else x.copy_(pinned, True))
        touch(pinned, array)
    assert bool(found) == (name in WRITES or (to_host and name in READS))
    assert all("synchronize()" in race.fix for race in found)
    with races() as found:
        pinned.copy_(x, non_blocking=True)
        current_stream().record_event().synchronize()
        touch(pinned, array)
        assert not _C.is_watching_host()
    assert found == []


def test_only_a_watched_array_has_another_class():
    pinned = torch.arange(4.0).pin_memory()
    assert type(pinned.numpy()) is np.ndarray
    with races():
        array = pinned.numpy()
        assert type(torch.ones(1).numpy()) is type(array + 1) is type(array.copy()) is np.ndarray
        array[1:] *= 2
        assert repr(array) == repr(np.array([0, 2, 4, 6], np.float32))
        assert pinned.tolist() == [0, 2, 4, 6]


def test_a_strided_source_is_gathered_at_once_and_a_freed_one_is_kept():
    with races() as found:
        pinned = torch.ones(8).pin_memory()
        pinned[::2].to("npu", non_blocking=True)
        pinned.zero_()
        for _ in range(3):
            torch.ones(8).pin_memory().to("npu", non_blocking=True)
    assert found == []


@pytest.mark.parametrize("waits", [False, True])
def test_a_replay_races_like_any_work(waits):
    with races() as found:
        x, side = ones(), Stream()
        graph, y = capture(x.sin)
        x.fill_(3)
        if waits:
            side.wait_stream(current_stream())
        with stream(side):
            _, line = graph.replay(), here()
        if waits:
            current_stream().wait_stream(side)
        y.cos()
    assert [it.source.line for it in found] == ([] if waits else [line, here() - 1])


def test_a_race_inside_a_graph_names_the_captured_lines():
    def work():
        side.wait_stream(current_stream())
        lines.append((x.add_(1), here())[1])
        with stream(side):
            lines.append((x.mul_(2), here())[1])
        current_stream().wait_stream(side)

    with races() as found:
        x, side, lines = ones(), Stream(), []
        capture(work)[0].replay()
    (race,) = found
    assert {race.source.line, int(race.detail.rpartition(":")[2])} == set(lines)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_block_that_a_capture_reuses(recorded):
    def work():
        x = ones()
        side.wait_stream(current_stream())
        with stream(side):
            y = x.sin()
        if recorded:
            x.record_stream(side)
        del x
        z = ones()
        current_stream().wait_stream(side)
        return y, z

    with races() as found:
        side = Stream()
        capture(work)[0].replay()
    assert bool(found) != recorded


def test_memory_does_not_grow_with_the_steps():
    def step(number):
        side.wait_stream(current_stream())
        with stream(side):
            y = weight[number % 50] * 2
        current_stream().wait_stream(side)
        y.record_stream(current_stream())
        weight[:, number % 7].add_(y[0])
        pinned.copy_(y, non_blocking=True)
        graph.replay()

    with races() as found:
        weight, side, pinned = ones(50, 8), Stream(), torch.ones(8).pin_memory()
        graph, _ = capture(lambda: weight.sin().cos().sum())
        counts = []
        for number in range(4000):
            step(number)
            counts.append(_C.remembered_accesses())
    assert found == [] and max(counts[2000:]) <= max(counts[:2000]) < 1000


def test_many_views_of_one_buffer_are_all_remembered():
    with races() as found:
        rows = ones(3000, 2)
        torch.npu.synchronize()
        for row in rows:
            row[0].zero_()
        with stream(Stream()):
            rows[:, 1].zero_()
            _, line = rows[0].sum(), here()
    assert [it.source.line for it in found] == [line]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pinned_loader_with_a_prefetching_stream(workers):
    rows = torch.arange(64.0).view(16, 4)
    loader = torch.utils.data.DataLoader(rows, 2, pin_memory=True, num_workers=workers)
    with races() as found:
        total, side = ones(1) - 1, Stream()
        for batch in loader:
            with stream(side):
                moved = batch.npu(non_blocking=True)
            current_stream().wait_stream(side)
            moved.record_stream(current_stream())
            total += moved.sum()
            assert batch.is_pinned() and batch.sum() > 0
    assert found == [] and total.item() == rows.sum()


def test_streams_come_from_two_pools():
    usual, urgent = ({Stream(priority=priority) for _ in range(40)} for priority in (0, -1))
    assert len(usual) == len(urgent) == 32 and not usual & urgent
