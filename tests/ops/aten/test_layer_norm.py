"""The dtypes of layer norm in half precision, with values from float64."""

import pytest
import torch
import torch.nn.functional as F
from ops.norm_support import assert_close, exact, rand
from support import use_chip

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("affine", [True, False])
def test_statistics_and_parameter_gradients_are_float32(dtype, affine):
    def results(g, x, *parameters):
        y, *saved = torch.native_layer_norm(x, [40], *parameters, 1e-5)
        backward = torch.ops.aten.native_layer_norm_backward
        return y, *saved, *backward(g, x, [40], *saved, *parameters, [True, affine, affine])

    given = [rand(3, 40, dtype=dtype) for _ in range(2)]
    given += [rand(40, dtype=dtype) if affine else None for _ in range(2)]
    dtypes = [dtype, torch.float32, torch.float32] * 2
    for ours, theirs, wanted in zip(
        results(*given), results(*map(exact, given)), dtypes, strict=True
    ):
        if theirs is not None:
            assert_close(ours, theirs, wanted)


@pytest.mark.parametrize("dtype", HALVES)
def test_float32_parameters_get_float32_sums_from_half_input(dtype):
    x, g = (rand(3000, 7, dtype=dtype) for _ in range(2))
    parameters = [rand(7, grad=True) for _ in range(2)]
    wide = [t.detach().cpu().double().requires_grad_() for t in parameters]
    ours = torch.autograd.grad(F.layer_norm(x, [7], *parameters), parameters, g)
    theirs = torch.autograd.grad(F.layer_norm(exact(x), [7], *wide), wide, exact(g))
    torch.testing.assert_close([t.cpu().double() for t in ours], theirs, rtol=1e-4, atol=1e-3)


def test_the_aclop_kernel_keeps_the_parameters_dtype():
    use_chip("310P")
    x = rand(3, 8, dtype=torch.float16)
    assert torch.native_layer_norm(x, [8], x[0], x[1], 1e-5)[1].dtype == torch.float16


def test_a_compiled_graph_can_go_on_with_the_weights_gradient():
    def loss(x, table):
        return F.layer_norm(x, [8], (table @ table)[0]).square().sum()

    x, table = rand(3, 8, dtype=torch.float16), rand(8, 8, dtype=torch.float16, grad=True)
    calls = torch.compile(loss, backend="aot_eager"), loss
    torch.testing.assert_close(*(torch.autograd.grad(call(x, table), table) for call in calls))
