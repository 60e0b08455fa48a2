"""What each chip refuses, and that the same call passes where the card takes it."""

import pytest
import torch
import torch.nn.functional as F
from support import use_chip

from foothill.report.model import Kind

FAMILIES = ["910A", "310P", "A2", "310B", "A3", "950"]
WITHOUT_BFLOAT16 = JIT_BY_DEFAULT = ["910A", "310P"]
VENDOR_ERROR = r"(?s)call aclnn\w+ failed, error code is 161002.*EZ1001.*ERR00100 PTA"


def ones(dtype, device="npu"):
    return torch.ones(2, 2, dtype=dtype).to(device)


def rows(x):
    return torch.tensor([[1, 0]], device=x.device)


COMPLEX = [torch.complex64, torch.complex128]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
REPORTED = {
    "repeat_interleave": (lambda x: x.repeat_interleave(2), [torch.float64]),
    "repeat_interleave by tensor": (lambda x: x.repeat_interleave(rows(x)[0], 0), [torch.float64]),
    "expm1": (torch.expm1, [torch.float64]),
    "expm1 in place": (torch.expm1_, [torch.float64]),
    "index": (lambda x: x[rows(x)], COMPLEX),
    "index by mask": (lambda x: x[rows(x)[0].bool()], COMPLEX),
    "gather": (lambda x: x.gather(0, rows(x)), COMPLEX),
    "normal": (torch.randn_like, [torch.complex32, *COMPLEX]),
    "add": (lambda x: x + 1, UNSIGNED),
}


@pytest.mark.parametrize("chip", FAMILIES[:-1])  # No report is from a 950.
@pytest.mark.parametrize("name", REPORTED)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_reported_refusals_cover_their_kind(chip, name):
    use_chip(chip)
    torch.npu.set_compile_mode(jit_compile=False)
    operation, refused = REPORTED[name]
    for dtype in refused:
        x = ones(dtype)
        with pytest.raises(RuntimeError, match=VENDOR_ERROR):
            operation(x)
    assert operation(ones(torch.float32)).dtype == torch.float32


def test_refusals_hold_in_inference_mode():
    with torch.inference_mode(), pytest.raises(RuntimeError, match="aclnnRepeatInterleave"):
        ones(torch.float64).repeat_interleave(2)


def test_wide_unsigned_random_numbers_are_refused_before_any_kernel():
    with pytest.raises(RuntimeError, match=r"(?s)uint64.*ERR01002"):
        torch.randint(9, (2,), dtype=torch.uint64, device="npu")
    assert torch.randint(9, (2,), dtype=torch.uint8, device="npu").max() < 9


def test_neighbours_of_a_refusal_still_work():
    x = torch.randn(3, 2, dtype=torch.complex64)
    assert torch.equal(x.npu()[1:, 0].cpu(), x[1:, 0])
    assert torch.equal(x.npu().index_select(0, rows(x.npu())[0]).cpu(), x[[1, 0]])
    assert ones(torch.float32).expm1().mul(2.0).dtype == torch.float32  # 2.0 is a CPU float64.


BFLOAT16_ARITHMETIC = {
    "cast from": lambda x: x.to(torch.float16),
    "cast to": lambda x: ones(torch.float32).bfloat16(),
    "cast in place": lambda x: ones(torch.float32).copy_(x),
    "add": lambda x: x + x,
    "as the second operand": lambda x: ones(torch.float32) * x,
    "foreach": lambda x: torch._foreach_add([x], 1),
    "own matmul": lambda x: x @ x,
    "own variance": torch.var,
    "convolution": lambda x: F.conv1d(x[None], x[..., None]),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
}


@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize("name", BFLOAT16_ARITHMETIC)
def test_bfloat16_arithmetic(chip, name, findings):
    use_chip(chip)
    x = ones(torch.bfloat16)
    if chip in WITHOUT_BFLOAT16:
        with pytest.raises(RuntimeError, match=VENDOR_ERROR) as error:
            BFLOAT16_ARITHMETIC[name](x)
        assert "chips that do: A2, 310B, A3 and 950" in str(error.value)
    else:
        BFLOAT16_ARITHMETIC[name](x)
        assert findings(Kind.REFUSAL) == []


@pytest.mark.parametrize("chip", WITHOUT_BFLOAT16)
def test_bfloat16_can_be_stored_copied_and_printed_anywhere(chip):
    use_chip(chip)
    expected = torch.randn(2, 2).bfloat16()
    x = expected.npu()
    assert torch.equal(torch.cat([x.t().contiguous(), x.clone()]).cpu()[2:], expected)
    assert torch.equal(x.to("cpu", torch.float32), expected.float())
    assert torch.zeros(2, dtype=torch.bfloat16, device="npu").tolist() == [0, 0]
    assert str(x).startswith(str(expected).partition(", dtype")[0])


@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2, dtype=torch.complex64, device="npu"),
        lambda: ones(torch.complex128),
        lambda: torch.fft.rfft(ones(torch.float32)),
    ],
)
def test_complex_tensors_need_jit_compile_off(chip, make):
    use_chip(chip)
    if chip in JIT_BY_DEFAULT:
        with pytest.raises(RuntimeError, match=r"(?s)do not support Complex dtype.*ERR01007"):
            make()
        torch.npu.set_compile_mode(jit_compile=False)
    assert make().is_complex()


CHANNELS_LAST = {
    "Only c10::MemoryFormat::Contiguous": lambda x, f: torch.empty(
        x.shape, device="npu", memory_format=f
    ),
    "Only contiguous_format or preserve_format": lambda x, f: x.to(memory_format=f),
    "NPU contiguous operator only": lambda x, f: x.contiguous(memory_format=f),
    "Only contiguous_format or": lambda x, f: x.cpu().to("npu", memory_format=f),
}


@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize("message", CHANNELS_LAST)
def test_channels_last(chip, message):
    use_chip(chip)
    for rank, layout in [(4, torch.channels_last), (5, torch.channels_last_3d)]:
        x = torch.ones([2] * rank, device="npu")
        with pytest.raises(RuntimeError, match=f"(?s){message}.*ERR01007"):
            CHANNELS_LAST[message](x, layout)
        assert CHANNELS_LAST[message](x, torch.contiguous_format).is_contiguous()


def test_a_tensor_that_is_channels_last_already_can_be_trained_on():
    image = torch.randn(2, 6, 6, 4).permute(0, 3, 1, 2)
    x = image.npu().requires_grad_()
    assert x.stride() == image.stride()
    assert x.contiguous(memory_format=torch.channels_last) is x

    def loss(x):
        y = F.group_norm(F.pad(x, (1, 1, 1, 1)), 2)
        y = F.interpolate(F.max_pool2d(y, 2), scale_factor=2)
        return F.conv2d(F.dropout(y, 0.0), x).square().mean()

    expected = torch.autograd.grad(loss(image.requires_grad_()), image)[0]
    torch.testing.assert_close(torch.autograd.grad(loss(x), x)[0].cpu(), expected)


def test_an_operator_with_only_an_aclop_kernel_is_refused_on_950():
    cell = torch.nn.LSTMCell(2, 2).npu()
    assert cell(ones(torch.float32))[0].shape == (2, 2)
    use_chip("950")
    with pytest.raises(RuntimeError, match=r"(?s)aclop kernels.*ERR00007"):
        cell(ones(torch.float32))


def test_lenient_mode_computes_and_lists_each_refusal_once(findings):
    use_chip("310P", lenient=True)
    torch.npu.set_compile_mode(jit_compile=False)
    x = ones(torch.bfloat16)
    assert (x @ x).tolist() == [[2, 2], [2, 2]]
    assert ones(torch.float64).repeat_interleave(2).shape == (8,)
    image = torch.ones(2, 2, 2, 2, device="npu").contiguous(memory_format=torch.channels_last)
    assert image.stride() == (8, 1, 4, 2)
    assert sorted(op for op, _ in findings(Kind.REFUSAL)) == [
        "contiguous",
        "mm",
        "repeat_interleave",
    ]
