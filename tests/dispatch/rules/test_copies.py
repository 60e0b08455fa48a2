"""Which copies are a kernel on the card, and so have its limits."""

import pytest
import torch
from support import use_chip

from foothill.report.model import Kind


def nine():
    return torch.randn([2] * 9)


@pytest.mark.parametrize(
    "copy",
    [
        lambda: nine().npu().mT.reshape(-1),
        lambda: nine().npu().clone(),
        lambda: nine().npu().half(),
        lambda: nine().npu().mT.cpu(),
        lambda: nine().mT.npu(),
        lambda: nine().npu().copy_(torch.ones(2).npu()),
        lambda: nine().to("npu", torch.float16, non_blocking=True),
    ],
)
def test_a_kernel_copies_at_most_eight_dimensions(copy):
    with pytest.raises(RuntimeError, match=r"(?s)at most 8 dimensions, but got 9.*161002"):
        copy()


def test_bytes_are_transferred_at_any_rank(findings):
    x = nine()
    assert x.npu().to("npu:1").cpu().equal(x)
    assert x.to("npu", torch.float16).to("cpu", torch.float32).equal(x.half().float())
    assert x.npu().copy_(x.mT).cpu().equal(x.mT)
    assert x.npu()[:0].mT.clone().numel() == 0
    torch.npu.set_compile_mode(jit_compile=True)
    assert x.npu().clone().cpu().equal(x)
    assert findings(Kind.DOUBT) == []


def test_repeat_is_one_kernel_though_pytorchs_doubles_the_rank():
    x = torch.randn([2] * 5)
    assert x.npu().repeat([2] * 5).cpu().equal(x.repeat([2] * 5))


def test_a_non_blocking_transfer_converts_on_the_device():
    use_chip("310P")
    torch.npu.set_compile_mode(jit_compile=False)
    x = torch.ones(2, dtype=torch.bfloat16)
    assert x.to("npu", torch.float16).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="does not support bfloat16"):
        x.to("npu", torch.float16, non_blocking=True)
