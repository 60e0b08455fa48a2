"""A Triton launch is one like any other, and stays inside its tensors."""

import inspect

import pytest
import torch
import torch_npu
import triton
import triton.language as tl
from support import launches

from foothill.report.model import Kind


@triton.jit
def put(pointers, values):
    tl.store(pointers, values)


@triton.jit
def scale(x_ptr, out_ptr, factor, start=0, N: tl.constexpr = 8):
    lanes = tl.arange(0, N)
    x = tl.load(x_ptr + start + lanes)
    put(out_ptr + lanes, x * factor)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(i for i, line in enumerate(lines) if text in line)


def vectors():
    return torch.arange(8.0).npu(), torch.zeros(8).npu()


def test_it_is_one_launch_that_declares_what_it_writes():
    x, out = vectors()
    with launches() as launched:
        scale[(1,)](x, out, 0.5)
    [launch] = launched
    assert (launch.name, [t.data_ptr() for t in launch.writes]) == ("scale", [out.data_ptr()])
    assert out.tolist() == [i / 2 for i in range(8)]


def test_a_graph_replays_it():
    x, out = vectors()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        scale[(1,)](x + 1, out, 2)
    assert out.sum().item() == 0
    x.fill_(3)
    graph.replay()
    assert out.tolist() == [8] * 8


def test_a_missing_wait_is_a_race(so_far):
    x, out = vectors()
    side = torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        scale[(1,)](x, out, 2)
    x.sum()
    assert not so_far().findings
    out.sum()
    [race] = so_far().findings
    assert race.kind == Kind.RACE
    assert "scale" in race.detail


def test_a_changed_weight_is_seen():
    weight, x = torch.zeros(64, 64).npu(), torch.ones(4, 64).npu()
    for _ in range(3):
        torch.nn.functional.linear(x, weight)
    scale[(1,)](torch.ones(4096).npu(), weight, 1, N=4096)
    assert torch.nn.functional.linear(x, weight).unique().tolist() == [64]


@pytest.mark.parametrize("start", [-1, 1, 128, 2**40])
def test_a_load_outside_its_tensor_names_the_line(start):
    reached = f"elements {start} to {start + 7} of x_ptr, which spans 8"
    with pytest.raises(
        IndexError, match=rf"scale: a load .* {reached} .*py:{line_of(scale, 'load')},"
    ):
        scale[(1,)](*vectors(), 1, start)


def test_a_store_outside_its_tensor_touches_nothing():
    whole = torch.zeros(16).npu()
    with pytest.raises(IndexError, match=rf"a store .* of out_ptr.*py:{line_of(put, 'store')},"):
        scale[(1,)](torch.ones(8).npu(), whole[12:], 1)
    assert whole.sum().item() == 0


@triton.jit
def gather_firsts(table_ptr, out_ptr, offset):
    lanes = tl.arange(0, 2)
    pointers = tl.load(table_ptr + lanes).to(tl.pointer_type(tl.float32)) + offset
    tl.store(out_ptr + lanes, tl.load(pointers))
    tl.store(table_ptr + lanes, pointers.to(tl.int64))


def test_addresses_reach_only_the_devices_allocations():
    x, out = vectors()
    pinned = torch.tensor([10.0, 11.0]).pin_memory()
    table = torch.tensor([x[4:].data_ptr(), pinned.data_ptr()]).npu()
    gather_firsts[(1,)](table, out, 1)
    assert out[:2].tolist() == [5, 11]
    assert table.tolist() == [x[5:].data_ptr(), pinned[1:].data_ptr()]
    with pytest.raises(IndexError, match="element 2 of the allocation at"):
        gather_firsts[(1,)](table, out, 1)
    pageable = torch.ones(4)
    for address in (0, pageable.data_ptr(), -1):
        with pytest.raises(IndexError, match="memory that is not the device's"):
            gather_firsts[(1,)](torch.tensor([address] * 2).npu(), out, 0)


def test_bad_arguments_are_explained():
    x, out = vectors()
    with pytest.raises(ValueError, match=r"x_ptr cannot be accessed from Triton.* on cpu"):
        scale[(1,)](x.cpu(), out, 1)
    with pytest.raises(TypeError, match=r"scale: .*'BLOCK'"):
        scale[(1,)](x, out, 1, BLOCK=8)
    with pytest.raises(ValueError, match=r"grid must be 1 to 3 sizes, but got \[-1\]"):
        scale[(-1,)](x, out, 1)
    torch.npu.config.allow_internal_format = True
    with pytest.raises(NotImplementedError, match="FRACTAL_NZ"):
        scale[(1,)](torch_npu.npu_format_cast(torch.ones(16, 16).half().npu(), 29), out, 1)


def test_a_warm_up_runs_nothing_and_gives_a_kernel():
    x, out = vectors()
    compiled = scale.warmup(torch.float32, torch.float32, 1, grid=(1,))
    assert out.sum().item() == 0
    compiled[(1, 1, 1)](x, out, 1, 0, 8)
    assert out.equal(x)


def test_the_driver_describes_the_card():
    driver = triton.runtime.driver.active
    properties = torch.npu.get_device_properties()
    assert driver.get_current_target().backend == "npu"
    assert driver.utils.get_device_properties(0) == {
        "num_aicore": properties.cube_core_num,
        "num_vectorcore": properties.vector_core_num,
    }
