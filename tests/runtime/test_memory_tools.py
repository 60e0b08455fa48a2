"""Pools, snapshots, history and pinned memory's statistics."""

import ctypes
import gc
import pickle
import threading

import pytest
import torch
from support import capture, races
from torch.npu import memory


def block_of(tensor, segments):
    blocks = [block for segment in segments for block in segment["blocks"]]
    return next((block for block in blocks if block["address"] == tensor.data_ptr()), None)


def test_a_pool_serves_one_thread_and_device_inside_its_context():
    pool, other, made = torch.npu.MemPool(), torch.npu.MemPool(), {}
    with torch.npu.use_mem_pool(pool):
        assert pool.use_count() == 2
        with torch.npu.use_mem_pool(other):
            made["nested"] = torch.ones(9, device="npu")
        made["factory"] = torch.ones(9, device="npu")
        made["delegated"] = made["factory"].cumsum(0)
        made["other device"] = torch.ones(9, device="npu:1")
        thread = threading.Thread(target=lambda: made.update(thread=torch.ones(9, device="npu")))
        thread.start()
        thread.join()
    made["later"] = torch.ones(9, device="npu")
    assert {name for name in made if block_of(made[name], pool.snapshot())} == {
        "factory",
        "delegated",
    }
    assert block_of(made["nested"], other.snapshot()) and pool.use_count() == 1


def test_a_pool_keeps_its_memory_until_it_and_its_tensors_have_gone():
    pool = torch.npu.MemPool()
    identity = pool.id
    with torch.npu.use_mem_pool(pool):
        torch.empty(2**24, device="npu")
        kept = torch.ones(5, device="npu")
    torch.npu.empty_cache()
    assert len(pool.snapshot()) == 2
    del pool
    assert len(torch.npu.memory_snapshot(identity)) == 1 and kept.sum().item() == 5
    del kept
    assert torch.npu.memory_snapshot(identity) == []


def test_a_pool_with_streams_and_graphs():
    pool, side = torch.npu.MemPool(), torch.npu.Stream()
    with races() as found, torch.npu.use_mem_pool(pool):
        for _ in range(2):
            x = torch.ones(8, device="npu")
            side.wait_stream(torch.npu.current_stream())
            with torch.npu.stream(side):
                x.sum()
            x.record_stream(side)
            del x
    assert not found
    x = torch.ones(8, device="npu")
    graph, y = capture(lambda: x * 3, pool=pool.id)
    graph.replay()
    assert block_of(y, pool.snapshot()) and y.tolist() == [3] * 8


def test_a_snapshot_adds_up_to_the_statistics():
    gc.collect()
    tensors = [torch.empty(size, dtype=torch.uint8, device="npu:1") for size in (1, 600, 2**21)]
    del tensors[1]
    segments = [it for it in torch.npu.memory_snapshot() if it["device"] == 1]
    assert sum(it["total_size"] for it in segments) == torch.npu.memory_reserved(1)
    assert sum(it["allocated_size"] for it in segments) == torch.npu.memory_allocated(1)
    block = block_of(tensors[0], segments)
    assert (block["size"], block["requested_size"], block["state"]) == (512, 1, "active_allocated")


@pytest.fixture
def history():
    yield memory._record_memory_history
    memory._record_memory_history(None)


def test_the_history_says_who_allocated(history, tmp_path):
    def größe():
        return torch.empty(2**23 + 1, device="npu:1")

    gc.collect()
    torch.npu.empty_cache()
    history(stacks="python")
    größe()
    torch.npu.empty_cache()
    kept = größe()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**40, device="npu:1")
    memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    trace = snapshot["device_traces"][1]
    assert " ".join(event["action"] for event in trace) == (
        "segment_alloc alloc free_requested free_completed segment_free segment_alloc alloc oom"
    )
    place = {"filename": __file__, "name": "größe", "line": größe.__code__.co_firstlineno + 1}
    assert block_of(kept, snapshot["segments"])["frames"][0] == trace[1]["frames"][0] == place
    (segment,) = (it for it in snapshot["segments"] if block_of(kept, [it]))
    assert (trace[6]["addr"], trace[6]["size"]) == (segment["address"], kept.nbytes)
    assert "total_allocated" in torch.cuda._memory_viz.segsum(snapshot)


def test_the_history_keeps_only_what_is_asked_for(history):
    history(context="state", max_entries=2)
    kept = [torch.empty(n, dtype=torch.uint8, device="npu") for n in (1, 2, 3)]
    snapshot = memory._snapshot()
    assert [(it["size"], it["frames"]) for it in snapshot["device_traces"][0]] == [(2, []), (3, [])]
    assert block_of(kept[0], snapshot["segments"])["frames"]
    history(None)
    assert memory._snapshot()["device_traces"] == [[], []]
    with pytest.raises(RuntimeError, match="context must be one of"):
        history(context="some")


def test_raw_blocks():
    gc.collect()
    before = torch.npu.memory_allocated(1)
    address = torch.npu.caching_allocator_alloc(1000, 1, torch.npu.Stream(1).npu_stream)
    ctypes.memset(address, 1, 1000)
    assert torch.npu.memory_allocated(1) == before + 1536
    torch.npu.caching_allocator_delete(address)
    assert torch.npu.memory_allocated(1) == before
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.npu.caching_allocator_delete(address)


def test_pinned_memory_is_counted():
    gc.collect()
    torch.npu.reset_accumulated_host_memory_stats()
    torch.npu.reset_peak_host_memory_stats()
    before = torch.npu.host_memory_stats()["allocated_bytes.current"]
    torch.empty(100, pin_memory=True)
    stats = torch.npu.host_memory_stats()
    assert (stats["num_host_alloc"], stats["active_bytes.freed"]) == (1, 400)
    assert (stats["allocated_bytes.current"], stats["allocated_bytes.peak"]) == (
        before,
        before + 400,
    )
