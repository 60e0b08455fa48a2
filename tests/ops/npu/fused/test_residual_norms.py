"""The variants of npu_add_rms_norm, DeepNorm, and the gradient of a layer norm by its variance."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare
from support import FLOATS


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_variants_of_add_rms_norm(dtype):
    x1, x2, gamma = rand(3, 5, 40, dtype=dtype), rand(3, 5, 40, dtype=dtype), rand(40, dtype=dtype)
    total = exact(x1) + exact(x2)
    rstd = (total.square().mean(-1, keepdim=True) + 1e-3) ** -0.5
    expected = [rstd, total * rstd * exact(gamma), total]

    wide, y, cast_rstd, cast_total = torch_npu.npu_add_rms_norm_cast(x1, x2, gamma, 1e-3)
    torch.testing.assert_close(wide, y.float(), rtol=0, atol=0)
    functional = torch_npu.npu_add_rms_norm_v2_functional(x1, x2, gamma, 1e-3)
    in_place = [torch_npu.npu_add_rms_norm_v2(x1, x2, gamma, 1e-3), x1, x2]
    for results in ([cast_rstd, y, cast_total], functional, in_place):
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value)


def test_add_rms_norm_v2_needs_two_places_for_its_results():
    x = rand(3, 8)
    with pytest.raises(RuntimeError, match="x2 must not share memory with x1"):
        torch_npu.npu_add_rms_norm_v2(x, x, rand(8))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("row", [(40,), (5, 40)])
def test_deep_norm(dtype, row):
    def reference(x, gx, beta, gamma, alpha, epsilon):
        total = alpha * x + gx
        variance, mean = torch.var_mean(total, [*range(-len(row), 0)], correction=0, keepdim=True)
        return mean, (variance + epsilon) ** -0.5, F.layer_norm(total, row, gamma, beta, epsilon)

    inputs = [rand(*shape, dtype=dtype, grad=True) for shape in [(3, 5, 40)] * 2 + [row] * 2]
    gradients = [None, None, rand(3, 5, 40, dtype=dtype)]
    compare(torch_npu.npu_deep_norm, reference, [*inputs, 1.7, 1e-3], gradients)


@pytest.mark.parametrize("affine", [True, False])
def test_layernorm_grad(affine):
    x, dy = rand(6, 40, grad=True), rand(6, 40)
    weight = rand(40, grad=True) if affine else torch.ones(40, device="npu", requires_grad=True)
    leaves = [exact(x), exact(weight), torch.zeros(40, dtype=torch.double, requires_grad=True)]
    expected = torch.autograd.grad(F.layer_norm(leaves[0], [40], *leaves[1:]), leaves, exact(dy))
    variance, mean = torch.var_mean(x, 1, correction=0)
    results = torch_npu.npu_layernorm_grad(
        dy, x, [40], mean, variance, weight if affine else None, None
    )
    for result, value in zip(results, expected, strict=True):
        assert_close(result, value)
