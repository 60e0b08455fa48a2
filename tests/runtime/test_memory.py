import gc
import itertools
import resource
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import run_python

MIB = 2**20


@pytest.fixture(autouse=True)
def empty_devices():
    gc.collect()
    torch.npu.empty_cache()
    yield
    torch.npu.set_per_process_memory_fraction(1.0, 1)


def allow(size):
    """Leaves room for this many more bytes on npu:1."""
    total = torch.npu.get_device_properties(1).total_memory
    torch.npu.set_per_process_memory_fraction((torch.npu.memory_reserved(1) + size) / total, 1)


def test_each_device_counts_its_own_tensors():
    before = [torch.npu.memory_allocated(index) for index in (0, 1)]
    tensor = torch.empty(992, dtype=torch.uint8, device="npu:1")
    assert torch.npu.memory_allocated(0) == before[0]
    assert torch.npu.memory_allocated(1) == before[1] + 1024
    assert torch.accelerator.memory_allocated(1) == before[1] + 1024
    del tensor
    assert torch.npu.memory_allocated(1) == before[1]


def test_delegated_results_are_counted_and_temporaries_are_not():
    x = torch.randn(512, 512, device="npu:1")
    torch.npu.reset_peak_memory_stats(1)
    before = torch.npu.memory_allocated(1)
    result = x.median()  # The CPU kernel sorts a copy.
    assert torch.npu.memory_allocated(1) == torch.npu.max_memory_allocated(1) == before + 512
    out = x.new_empty(0)
    torch.sin(x, out=out)
    assert torch.npu.memory_allocated(1) == before + 512 + MIB + 512
    del result, out
    assert torch.npu.memory_allocated(1) == before


def test_freed_memory_is_cached_until_asked_for():
    reserved = torch.npu.memory_reserved(1)
    size = 30 * MIB - 32  # The card asks for 32 bytes more.
    tensor = torch.empty(size, dtype=torch.uint8, device="npu:1")
    address = tensor.data_ptr()
    del tensor
    assert torch.npu.memory_reserved(1) == reserved + 30 * MIB
    free, total = torch.npu.mem_get_info(1)
    assert total - free == reserved + 30 * MIB
    assert torch.empty(size, dtype=torch.uint8, device="npu:1").data_ptr() == address
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved(1) == reserved


def test_the_cards_idle_cache_takes_none_of_the_hosts_memory():
    def mapped():
        return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()

    before = mapped()
    for size in range(20, 400, 2):
        torch.empty(size * MIB, dtype=torch.uint8, device="npu:1")
    assert torch.npu.memory_reserved(1) > 30_000 * MIB
    assert mapped() - before < 1000 * MIB


@given(st.lists(st.tuples(st.integers(1, 3 * MIB), st.integers(0, 7)), max_size=40))
def test_blocks_never_overlap_and_all_come_back(steps):
    before = torch.npu.memory_allocated(1), torch.npu.memory_reserved(1)
    slots = {}
    for size, slot in steps:
        slots[slot] = torch.empty(size, dtype=torch.uint8, device="npu:1")
        spans = sorted((t.data_ptr(), t.data_ptr() + t.numel()) for t in slots.values())
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
    slots.clear()
    torch.npu.empty_cache()
    assert (torch.npu.memory_allocated(1), torch.npu.memory_reserved(1)) == before


@pytest.mark.parametrize(
    "too_much",
    [
        lambda x: x.new_empty(MIB),
        lambda x: x[:, None].atan2(x),
        lambda x: x.resize_(MIB),
        lambda x: x.untyped_storage().resize_(4 * MIB),
        lambda x: torch.ones(MIB).to(x.device),
    ],
    ids=["factory", "delegated", "resize", "storage", "copy"],
)
def test_out_of_memory_loses_nothing(too_much):
    x = torch.ones(1024, device="npu:1")
    allow(MIB)
    before = torch.npu.memory_stats(1)
    with pytest.raises(torch.OutOfMemoryError, match=r"NPU out of memory.*20.00 MiB \(NPU 1; 64"):
        too_much(x)
    after = torch.npu.memory_stats(1)
    assert after["num_ooms"] == before["num_ooms"] + 1
    assert after["allocated_bytes.all.current"] == before["allocated_bytes.all.current"]
    assert x.sum().item() == 1024
    assert torch.ones(MIB, device="npu:0").sum().item() == MIB


def test_out_argument_survives_running_out_of_memory():
    x = torch.ones(4 * MIB, device="npu:1")
    out = x.new_empty(0)
    allow(MIB)
    with pytest.raises(torch.OutOfMemoryError):
        torch.sin(x, out=out)
    assert out.shape == (0,)


def test_absurd_requests_are_refused_at_once():
    with pytest.raises(torch.OutOfMemoryError, match="more than 1EB"):
        torch.empty(2**61, dtype=torch.uint8, device="npu")
    with pytest.raises(torch.OutOfMemoryError, match="total capacity"):
        torch.ones(1, device="npu").expand(2**40).sin()


def test_capacity_setting_and_the_hosts_limit():
    code = """
        import torch
        assert torch.npu.mem_get_info() == (2**50, 2**50)
        try:
            torch.empty(2**45, dtype=torch.uint8, device="npu")
        except torch.OutOfMemoryError as error:
            print(error)
    """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2", "FOOTHILL_MEMORY": "1024TiB"})
    assert "The card is not full, but the host is" in result.stdout


def test_threads_return_what_they_took():
    before = torch.npu.memory_allocated(1)
    totals = []

    def work():
        layer = torch.nn.Linear(16, 16).npu(1)
        for _ in range(50):
            layer(torch.ones(4, 16, device="npu:1")).sum().backward()
        totals.append(layer.bias.grad.sum().item())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [50 * 4 * 16] * 4
    assert torch.npu.memory_allocated(1) == before


def test_pinned_memory():
    pinned = torch.arange(10.0).pin_memory()
    assert pinned.is_pinned()
    assert pinned[3:].is_pinned()
    assert torch.empty(4, pin_memory=True).is_pinned()
    assert not torch.arange(10.0).is_pinned()
    assert pinned.npu(non_blocking=True).to("cpu", non_blocking=True).tolist() == pinned.tolist()
    with pytest.raises(RuntimeError, match="Only dense CPU tensors can be pinned"):
        torch.empty(4, device="npu", pin_memory=True)


def test_fraction_is_checked():
    with pytest.raises(ValueError, match=r"from 0 to 1, but got 1\.5"):
        torch.npu.set_per_process_memory_fraction(1.5)


def test_summary_shows_the_totals():
    tensor = torch.empty(5 * MIB, dtype=torch.uint8, device="npu:1")
    assert f"{torch.npu.memory_allocated(tensor.device):,}" in torch.npu.memory_summary(1)


def test_a_dry_runs_blocks_take_none_of_the_hosts_memory():
    code = """
        import resource, torch
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        blocks = [torch.empty(2**38, dtype=torch.uint8, device="npu") for _ in range(3)]
        assert torch.npu.memory_allocated() >= 3 * 2**38
        assert torch.npu.mem_get_info() == (2**40 - torch.npu.memory_reserved(), 2**40)
        assert torch.arange(4, device="npu").sum().item() == 6
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**17
        try:
            torch.empty(2**39, dtype=torch.uint8, device="npu")
        except torch.OutOfMemoryError as error:
            print(error)
    """
    env = {"FOOTHILL_CHIP": "A2", "FOOTHILL_MEMORY": "1TiB", "FOOTHILL_DRY": "1"}
    assert "1024.00 GiB total capacity" in run_python(code, env=env).stdout
