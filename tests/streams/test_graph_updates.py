"""External events, held streams, and the task groups that they make updatable."""

import threading

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import capture, races, use_chip
from torch import npu
from torch.testing import assert_close


def test_a_held_stream_keeps_its_work_until_the_record():
    with races() as found:
        x, held, follower, event = (
            torch.ones(4).npu(),
            npu.Stream(),
            npu.Stream(),
            npu.ExternalEvent(),
        )
        event.wait(held)
        with npu.stream(held):
            y = (x * 2).sin()
        follower.wait_stream(held)
        with npu.stream(follower):
            z, end = y + 1, follower.record_event()
        assert not (held.query() or follower.query() or end.query())
        x.fill_(3)
        event.record()
        assert end.query()
        assert_close(z.cpu(), torch.full((4,), 6.0).sin() + 1)
    assert found == []


def test_another_thread_may_record_while_the_host_waits():
    x, event = torch.ones(1).npu(), npu.ExternalEvent()
    event.wait()
    x.add_(1)
    thread = threading.Timer(0.05, event.record, [npu.Stream()])
    thread.start()
    assert x.item() == 2
    thread.join()


def test_a_wait_may_come_before_its_record_within_a_graph():
    def work():
        side.wait_stream(npu.current_stream())
        event.wait()
        x.mul_(2)
        with npu.stream(side):
            x.add_(1)
            event.record()
        npu.current_stream().wait_stream(side)

    x, side, event = torch.ones(1).npu(), npu.Stream(), npu.ExternalEvent()
    graph, _ = capture(work)
    graph.replay()
    graph.replay()
    assert x.item() == 10


class Attention:
    def __init__(self):
        self.query = torch.randn(1, 2, 1, 16).half().npu()
        self.key, self.value = torch.randn(2, 1, 2, 12, 16).half().npu()

    def __call__(self, length, op=torch_npu.npu_fused_infer_attention_score, **more):
        options = {"num_heads": 2, "input_layout": "BNSD", "scale": 0.25}
        tensors = self.query, self.key, self.value
        return op(*tensors, actual_seq_lengths_kv=[length], **options, **more)[0]

    def assert_is(self, result, length):
        key, value = (it[:, :, :length].cpu().double() for it in (self.key, self.value))
        exact = F.scaled_dot_product_attention(self.query.cpu().double(), key, value)
        assert_close(result.cpu(), (exact * 2).half())


@pytest.mark.parametrize("replay_first", [True, False])
def test_a_task_group_takes_new_lengths(replay_first):
    def attend(length):
        attention(length, torch_npu.npu_fused_infer_attention_score.out, out=out)

    def work():
        event.wait(npu.current_stream())
        npu.graph_task_group_begin(npu.current_stream())
        attend(12)
        return npu.graph_task_group_end(npu.current_stream()), out[0] * 2

    with races() as found:
        attention, event, updates = Attention(), npu.ExternalEvent(), npu.Stream()
        out = [torch.empty_like(attention.query), torch.empty(1).npu()]
        graph, (handle, result) = capture(work)
        assert isinstance(handle, torch_npu._C._NPUTaskGroupHandle)
        for length in (3, 7):
            if replay_first:
                graph.replay()
                later = result.clone()
            with npu.stream(updates):
                npu.graph_task_update_begin(updates, handle)
                attend(length)
                npu.graph_task_update_end(updates)
                event.record(updates)
            if not replay_first:
                graph.replay()
                later = result
            attention.assert_is(later, length)
    assert found == []


def test_auto_dispatch_updates_each_call():
    with races() as found:
        attention = Attention()
        graph, results = capture(
            lambda: [attention(12) * 2, attention(12) * 2], auto_dispatch_capture=True
        )
        for lengths in ([3], [4, 9]):
            graph.replay()
            graph.update([{"actual_seq_lengths_kv": [it], "unknown": 1} for it in lengths])
            attention.assert_is(results[0], lengths[0])
            attention.assert_is(results[1], lengths[-1])
    assert found == []
    with pytest.raises(RuntimeError, match=r"(?s)one for each of the 2 calls.*ERR00001"):
        graph.update([{}] * 3)
    with pytest.raises(RuntimeError, match=r"(?s)auto_dispatch_capture=True.*ERR00001"):
        capture(attention.query.sin)[0].update([{}])


def test_a_replay_without_its_update_raises_at_the_next_wait():
    attention = Attention()
    graph, result = capture(lambda: attention(12) * 2, auto_dispatch_capture=True)
    graph.replay()
    with pytest.raises(RuntimeError, match="never recorded, so the card would hang"):
        result.cpu()
    graph.update([{"actual_seq_lengths_kv": [5]}])
    graph.replay()
    attention.assert_is(result, 5)


def test_misuse_of_task_groups():
    def work():
        npu.graph_task_group_begin(npu.current_stream())
        x.sin_()
        handle = npu.graph_task_group_end(npu.current_stream())
        with pytest.raises(RuntimeError, match="neither capturing nor updating"):
            npu.graph_task_update_begin(npu.current_stream(), handle)
        return handle

    x, side = torch.ones(1).npu(), npu.Stream()
    graph, handle = capture(work)
    with pytest.raises(RuntimeError, match="must be capturing"):
        npu.graph_task_group_begin(side)
    with pytest.raises(RuntimeError, match="has begun no update"):
        npu.graph_task_update_end(side)
    npu.graph_task_update_begin(side, handle)
    with npu.stream(side):
        x.cos_()
    with pytest.raises(RuntimeError, match=r"\[sin\], but got \[cos\]"):
        npu.graph_task_update_end(side)
    graph.replay()
    assert x.item() == torch.ones(1).sin().item()


def test_a_storage_that_shrinks_under_a_held_stream_raises():
    x, event = torch.ones(1 << 20).npu(), npu.ExternalEvent()
    event.wait()
    x.add_(1)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"add: .* freed or shrunk"):
        event.record(npu.Stream())
    npu.synchronize()


def test_threads_replay_update_and_launch_at_once():
    def serve(own, graph, event, x, y, results):
        with npu.stream(own):
            for step in range(200):
                graph.replay()
                kept = y + 1
                with npu.stream(updates):
                    x.fill_(step)
                    event.record()
                results.append(kept.item() == 2 * step + 1)

    updates, jobs = npu.Stream(), []
    for _ in range(3):
        x, event = torch.zeros(1).npu(), npu.ExternalEvent()
        graph, y = capture(lambda x=x, event=event: (event.wait(), x * 2)[1])
        jobs.append((npu.Stream(), graph, event, x, y, []))
    with races() as found:
        threads = [threading.Thread(target=serve, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [job[-1] for job in jobs] == [[True] * 200] * 3 and found == []


def test_atbs_operators_are_captured_in_any_format():
    use_chip("310P")
    rows, slots = torch.ones(1, 1, 16).half().npu(), torch.tensor([0]).int().npu()
    caches = [torch_npu.npu_format_cast(torch.zeros(1, 1, 16, 16).half().npu(), 29) for _ in "kv"]
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        torch_npu._npu_reshape_and_cache(rows, rows, *caches, slots)
    graph.replay()
    assert caches[0].cpu().sum() == 16
