"""Quantisers whose scales are given or searched for, and the float6 casts."""

import pytest
import torch
import torch_npu
from ops.npu.quant_support import E4M3, assert_rounded, integers, round_to, run
from support import use_chip

ENDS = torch.tensor([2, 2, 7])
GROUP_OF_ROW = torch.tensor([0, 0, 2, 2, 2, 2, 2])


@pytest.mark.parametrize("kind", [torch.int8, torch.quint4x2])
def test_group_quant(kind):
    x, scale, offset = torch.randn(7, 24).half(), torch.randn(3, 24) * 9, torch.tensor([1.25])
    y = run(torch_npu.npu_group_quant, x, scale, ENDS, offset=offset, dst_dtype=kind)
    assert_rounded(y, x.double() * scale[GROUP_OF_ROW] + offset, kind)


def test_quant_max():
    use_chip("950")
    x, scale = torch.randn(7, 2, 5).half(), torch.tensor([300.0, 1, 0.25])
    y, maxima = run(torch_npu.npu_quant_max, x, scale, dst_dtype=E4M3, group_list=ENDS)
    assert torch.equal(y.double(), round_to(x.double() * scale[GROUP_OF_ROW, None, None], E4M3))
    assert maxima.tolist() == [x[:2].abs().max(), 0, x[2:].abs().max()]
    y, maxima = run(torch_npu.npu_quant_max, x, scale[2:], dst_dtype=E4M3)
    assert torch.equal(y.double(), round_to(x.double() / 4, E4M3))
    assert maxima.tolist() == [x.abs().max()]


@pytest.mark.parametrize("zeros", [0, 16])
def test_atb_quantize_rounds_before_it_shifts(zeros):
    x, zero_point = integers(3, 16).half(), integers(zeros)
    y = torch.empty(3, 16, dtype=torch.int8, device="npu")
    run(torch_npu._npu_quantize_per_tensor, x, torch.tensor([2.0]).half(), zero_point, y)
    expected = (x.double() / 2).round() + (zero_point if zeros else 0)
    assert torch.equal(y.cpu().double(), expected.clamp(-128, 127))


@pytest.mark.parametrize("bias_dtype", [torch.int32, torch.float32])
def test_dequant_bias(bias_dtype):
    x, bias = integers(4, 6, dtype=torch.int32), integers(6).to(bias_dtype)
    columns, rows = torch.rand(6), torch.rand(4)
    scale = rows[:, None].double() * columns
    exact = (x + bias) * scale if bias_dtype == torch.int32 else x * scale + bias
    torch.testing.assert_close(
        run(torch_npu.npu_dequant_bias, x, columns, rows, bias), exact.half()
    )


@pytest.mark.parametrize("with_offset", [False, True])
def test_ifmr_picks_the_candidate_that_loses_least(with_offset):
    data = torch.linspace(-1, 3, 4001)
    # Four bins of 1, of which the last starts at 2.
    cumulative = torch.tensor([1000, 2000, 3000, 4001], dtype=torch.int32)
    arguments = data, data.min(), data.max(), cumulative, 0.99, 0.99, 0.5, 2.1, 0.25, with_offset
    scale, offset = run(torch_npu.npu_ifmr, *arguments)

    tops = 2 * torch.arange(0.5, 2.1, 0.25, dtype=torch.float64)
    scales = (tops + 1) / 255 if with_offset else tops / 127
    offsets = ((1 / scales).round() - 128) * with_offset
    losses = [
        torch.fake_quantize_per_tensor_affine(data, s, int(o), -128, 127).dist(data)
        for s, o in zip(scales.tolist(), offsets.tolist(), strict=True)
    ]
    best = torch.stack(losses).argmin()
    assert 0 < best < len(tops) - 1
    assert scale.item() == pytest.approx(scales[best].item()) and offset == offsets[best]


@pytest.mark.parametrize(("number", "mantissa", "bias"), [(294, 2, 3), (295, 3, 1)])
def test_float6_casts(number, mantissa, bias):
    use_chip("950")
    body = torch.arange(32)
    exponent, fraction = body >> mantissa, body % 2**mantissa / 2**mantissa
    sizes = torch.where(exponent == 0, 2 * fraction, 1 + fraction) * 2.0 ** (exponent - bias)
    values, codes = torch.cat([sizes, -sizes]), torch.arange(64, dtype=torch.uint8)
    assert torch.equal(run(torch_npu.npu_dtype_cast, codes, torch.float32, number), values)
    assert torch.equal(run(torch_npu.npu_dtype_cast, values.half(), number), codes)
    ties = run(torch_npu.npu_dtype_cast, (sizes[1:] + sizes[:-1]) / 2, number)
    assert ties.tolist() == (body[1:] // 2 * 2).tolist()
    extremes = torch.tensor([1e9, -torch.inf, torch.nan])
    assert run(torch_npu.npu_dtype_cast, extremes, number).tolist() == [31, 63, 0]
