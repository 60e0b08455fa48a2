import pytest
import torch
import torch_npu
from ops.npu.quant_support import (
    E2M1,
    E4M3,
    E5M2,
    assert_microscaled,
    assert_rounded,
    assert_row_quantized,
    round_to,
    run,
)
from support import use_chip


def normalised(x, gamma, beta=0, epsilon=1e-6):
    axes = tuple(range(-gamma.dim(), 0))
    return x.double() * (x.double().square().mean(axes, True) + epsilon).rsqrt() * gamma + beta


def operands(dtype=torch.float16, sizes=(3, 5, 1096), spanned=1):
    """x1, x2, gamma and beta."""
    return *torch.randn(2, *sizes).to(dtype), *torch.randn(2, *sizes[-spanned:]).to(dtype)


@pytest.mark.parametrize("kind", [torch.int8, torch.quint4x2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_add_rms_norm_dynamic_quant(dtype, kind):
    x1, x2, gamma, beta = operands(dtype)
    first, second = torch.randn(2, 1096).to(dtype)
    options = {"smooth_scale1": first, "smooth_scale2": second, "beta": beta, "epsilon": 0.1}
    y1, y2, total, scale1, scale2 = run(
        torch_npu.npu_add_rms_norm_dynamic_quant, x1, x2, gamma, y_dtype=kind, **options
    )
    exact = normalised(x1.double() + x2, gamma, beta, 0.1)
    assert torch.equal(total, x1 + x2)
    assert_row_quantized(y1, scale1, exact * first, kind)
    assert_row_quantized(y2, scale2, exact * second, kind)


@pytest.mark.parametrize(("mask", "kept"), [(None, 0), ([True, False], 0), ([False, True], 1)])
def test_results_that_are_left_out_are_zeros(mask, kept):
    x1, x2, gamma, _ = operands()
    results = run(torch_npu.npu_add_rms_norm_dynamic_quant, x1, x2, gamma, output_mask=mask)
    assert_row_quantized(results[kept], results[3 + kept], normalised(x1.double() + x2, gamma))
    assert results[1 - kept].tolist() == results[4 - kept].tolist() == 0


@pytest.mark.parametrize("div_mode", [True, False])
@pytest.mark.parametrize("spanned", [1, 2])
def test_add_rms_norm_quant(spanned, div_mode):
    x1, x2, gamma, beta = operands(spanned=spanned)
    steps = torch.rand(2, *gamma.shape) / 16 + 0.02
    scales = steps if div_mode else 1 / steps
    zeros = torch.randint(-9, 9, steps.shape).int()
    arguments = (x1, x2, gamma, scales[0], zeros[0], beta, scales[1], zeros[1])
    *codes, total = run(torch_npu.npu_add_rms_norm_quant, *arguments, div_mode=div_mode)
    assert torch.equal(total, x1 + x2)
    for y, step, zero in zip(codes, steps, zeros, strict=True):
        assert_rounded(y, normalised(x1.double() + x2, gamma, beta) / step + zero)


@pytest.mark.parametrize("kind", [torch.int8, torch.quint4x2])
def test_rms_norm_quant_divides(kind):
    use_chip("310P")
    x, _, gamma, beta = operands()
    scale, offset = torch.tensor([0.3]).half(), torch.tensor([2], dtype=torch.int8)
    y = run(torch_npu.npu_rms_norm_quant, x, gamma[None], beta[None], scale, offset, dst_dtype=kind)
    assert_rounded(y, normalised(x, gamma, beta) / scale + 2, kind)


def test_atb_rms_norm_writes_its_output():
    x, _, gamma, beta = operands()
    scale, offset = torch.tensor([0.3]).half(), torch.tensor([2], dtype=torch.int8)
    y = torch.empty(x.shape, dtype=torch.int8, device="npu")
    run(torch_npu._npu_quant_rms_norm, x, gamma[None], beta[None], scale, offset, y, 0.1)
    assert_rounded(y.cpu(), normalised(x, gamma, beta, 0.1) / scale + 2)


@pytest.mark.parametrize("training", [False, True])
def test_rms_norm_quant_v2(training):
    use_chip("950")
    x, _, gamma, _ = operands(sizes=(4, 40))
    scale = torch.rand(40) * 100
    y, rstd = run(
        torch_npu.npu_rms_norm_quant_v2,
        x.clone().requires_grad_(training),
        gamma,
        scale,
        div_mode=False,
        dst_dtype=E5M2,
    )
    assert torch.equal(y.double(), round_to(normalised(x, gamma) * scale, E5M2))
    expected = (x.float().square().mean(1, True) + 1e-6).rsqrt() if training else torch.empty(0)
    torch.testing.assert_close(rstd, expected)


@pytest.mark.parametrize(
    ("kind", "algorithm", "mode"), [(E4M3, 1, "rint"), (E2M1, 0, "rint"), (E2M1, 0, "floor")]
)
def test_norms_with_microscaling(kind, algorithm, mode):
    use_chip("950")
    x1, x2, gamma, beta = operands(sizes=(2, 3, 70))
    options = {"beta": beta, "dst_type": kind, "scale_alg": algorithm, "round_mode": mode}
    how = {"kind": kind, "algorithm": algorithm, "mode": mode}
    y, scales, _ = run(torch_npu.npu_rms_norm_dynamic_mx_quant, x1, gamma, **options)
    assert_microscaled(y, scales, normalised(x1, gamma, beta), **how)
    y, total, scales, _ = run(torch_npu.npu_add_rms_norm_dynamic_mx_quant, x1, x2, gamma, **options)
    assert_microscaled(y, scales, normalised(x1.double() + x2, gamma, beta), **how)
    assert torch.equal(total, x1 + x2)


def test_rms_norm_backward_quant():
    use_chip("950")
    x, dy, gamma, _ = operands(torch.float32, (4, 40))
    leaves = x.double().requires_grad_(), gamma.double().requires_grad_()
    dx, dgamma = torch.autograd.grad(normalised(*leaves), leaves, dy.double())
    rstd = (x.square().mean(1) + 1e-6).rsqrt()
    scale, offset = torch.tensor([0.05]), torch.tensor([3], dtype=torch.int32)
    y, summed = run(
        torch_npu._npu_rms_norm_backward_quant, dy, x, rstd, gamma, scale, offset_x=offset
    )
    assert_rounded(y, dx / scale + 3)
    torch.testing.assert_close(summed, dgamma.float())
