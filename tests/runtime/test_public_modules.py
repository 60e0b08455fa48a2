"""The smaller modules of the real package."""

import importlib
import sys

import pytest
import torch
import torch_npu
from torch.profiler import ProfilerActivity, profile


def test_mstx_ranges_reach_the_trace():
    mstx = torch.npu.mstx

    @mstx.annotate()
    def step():
        mstx.mark("marked")

    with profile(activities=[ProfilerActivity.CPU]) as trace:
        assert [mstx.range_push("outer"), mstx.range_push("inner")] == [0, 1]
        started = mstx.range_start("started", torch.npu.current_stream())
        mstx.mstx_range("decorated")(step)()
        mstx.range_end(started)
        assert [mstx.range_pop() for _ in range(3)] == [1, 0, -1]
    names = ["outer", "inner", "started", "decorated", "step", "marked"]
    assert [event.name for event in trace.events()] == names
    with pytest.warns(UserWarning, match="must be some text"):
        assert mstx.range_start("") == 0
    assert importlib.import_module("torch_npu.npu.mstx").mstx is mstx


def test_aclnn_shares_the_flag_of_convolutions():
    with torch.npu.aclnn.flags(allow_hf32=False):
        assert not torch.npu.conv.allow_hf32 and not torch.npu.aclnn.allow_hf32
        torch.npu.aclnn.allow_hf32 = True
        assert torch.npu.conv.allow_hf32
        torch.npu.conv.allow_hf32 = False
    assert torch.npu.aclnn.allow_hf32


def test_what_is_missing_can_be_imported_and_is_a_gap_when_used(so_far, monkeypatch):
    from torch_npu.jit import optimize

    assert not isinstance(torch.optim.SGD([torch.ones(1)]), torch_npu.optim.NpuFusedSGD)
    assert not so_far().findings
    for missing in (torch_npu.optim.NpuFusedSGD, optimize):
        with pytest.raises(NotImplementedError, match="Foothill does not implement torch_npu"):
            missing([])
    monkeypatch.delitem(sys.modules, "torch_npu.onnx", raising=False)
    importlib.import_module("torch_npu.onnx")
    assert {it.operator for it in so_far().findings if it.kind.value == "gap"} == {
        f"torch_npu.{name}" for name in ("optim.NpuFusedSGD", "jit.optimize", "onnx")
    }


def test_a_stream_context_takes_its_stream_by_name():
    with torch.npu.StreamContext(stream_ctx=(stream := torch.npu.Stream())):
        assert torch.npu.current_stream() == stream


def test_atb_is_registered_already():
    from torch_npu.op_plugin.atb._atb_ops import _register_atb_extensions

    before = torch_npu.atb
    _register_atb_extensions()
    assert sys.modules["torch_npu.atb"] is before
