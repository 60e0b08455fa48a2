import math

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare, dtypes, leading_sizes, lengths, strided
from support import FLOATS

row_shapes = st.tuples(leading_sizes(0, 1), lengths).map(lambda parts: [*parts[0], parts[1]])


def rms_norm(x, gamma, epsilon=1e-6):
    dims = list(range(-gamma.dim(), 0))
    rstd = (x.square().mean(dims, keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd


def add_layer_norm(x1, x2, gamma, beta, epsilon=1e-5):
    # The operator adds in float32.
    x = x1 + x2
    x = x + (x.float().double() - x).detach()
    rows = x.flatten(-gamma.dim())
    mean = rows.mean(-1, keepdim=True)
    rstd = ((rows - mean).square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return ((rows - mean) * rstd).view_as(x) * gamma + beta, mean, rstd, x


@settings(max_examples=60)
@given(st.data(), leading_sizes(0, 5), row_shapes, dtypes, st.booleans())
def test_rms_norm(data, leading, row, dtype, wide_gamma):
    x = data.draw(strided(leading + row, dtype))
    gamma = data.draw(strided(row, torch.float32 if wide_gamma else dtype))
    dy = data.draw(strided(leading + row, dtype, grad=False))
    # A large epsilon keeps rows of one element from cancelling to nothing in backward.
    y, rstd = compare(torch_npu.npu_rms_norm, rms_norm, [x, gamma, 0.25], [dy])
    assert (y.dtype, rstd.dtype, rstd.requires_grad) == (dtype, torch.float32, False)


@settings(max_examples=30)
@given(st.data(), leading_sizes(), row_shapes, dtypes)
def test_norms_for_inference(data, leading, row, dtype):
    x1, x2 = (data.draw(strided(leading + row, dtype, grad=False)) for _ in range(2))
    gamma, beta = (data.draw(strided(row, dtype, grad=False)) for _ in range(2))
    compare(
        torch_npu.npu_add_rms_norm, lambda a, b, w: (*rms_norm(a + b, w), a + b), [x1, x2, gamma]
    )
    dense = [x1.contiguous(), gamma.contiguous()]
    compare(torch_npu.npu_gemma_rms_norm, lambda x, w: rms_norm(x, 1 + w), dense)
    parameters = [data.draw(st.sampled_from([None, tensor])) for tensor in (gamma, beta)]
    compare(torch_npu.npu_layer_norm_eval, F.layer_norm, [x1, row, *parameters])


@settings(max_examples=50)
@given(st.data(), leading_sizes(), row_shapes, dtypes, st.sampled_from(["y", "x", "xy"]))
def test_add_layer_norm(data, leading, row, dtype, used):
    other = data.draw(st.sampled_from([dtype, dtype, torch.float16]))
    promoted = dtype if other == dtype else torch.float32
    x1, x2 = (data.draw(strided(leading + row, each)) for each in (dtype, other))
    gamma, beta = (data.draw(strided(row, data.draw(dtypes))) for _ in range(2))
    dy, dsum = (
        data.draw(strided(leading + row, promoted, grad=False)) if name in used else None
        for name in "yx"
    )
    inputs = [x1, x2, gamma, beta, 0.25]
    results = compare(torch_npu.npu_add_layer_norm, add_layer_norm, inputs, [dy, None, None, dsum])
    assert [each.dtype for each in results] == [promoted, torch.float32, torch.float32, promoted]


@pytest.mark.parametrize("dtype", FLOATS)
def test_many_rows_on_every_instruction_set(isa, dtype):
    x, x2, dy = (rand(150, 333, dtype=dtype, grad=True) for _ in range(3))
    gamma, beta = (rand(333, grad=True) for _ in range(2))
    compare(torch_npu.npu_rms_norm, rms_norm, [x, gamma], [dy])
    x.grad = gamma.grad = None
    compare(torch_npu.npu_add_layer_norm, add_layer_norm, [x, x2, gamma, beta], [dy])


def test_explicit_backward_gives_float32_parameter_gradients():
    x, gamma, dy = (rand(*shape, dtype=torch.half) for shape in [(5, 24), (24,), (5, 24)])
    twins = [exact(tensor).requires_grad_() for tensor in (x, gamma)]
    expected = torch.autograd.grad(rms_norm(*twins)[0], twins, exact(dy))
    dx, dgamma = torch_npu.npu_rms_norm_backward(dy, x, gamma, torch_npu.npu_rms_norm(x, gamma)[1])
    assert_close(dx, expected[0], torch.half)
    assert_close(dgamma, expected[1], torch.float32)

    _, mean, rstd, _ = torch_npu.npu_add_layer_norm(x, x, gamma, gamma)
    dx1, dx2, dgamma, dbeta = torch_npu.npu_add_layer_norm_backward(
        dy, x, x, rstd, mean, gamma, None
    )
    assert torch.equal(dx1, dx2)
    assert dgamma.dtype == torch.float32
    assert_close(dbeta, exact(dy).sum(0), torch.float32)


def test_long_rows_and_large_means_stay_accurate():
    x, gamma = rand(2, 300_001, mean=1e4), rand(300_001)
    compare(torch_npu.npu_rms_norm, rms_norm, [x, gamma])
    compare(torch_npu.npu_add_layer_norm, add_layer_norm, [x, x, gamma, gamma])


def test_results_too_large_for_the_cache_equal_those_of_their_rows(isa):
    rows, gamma = rand(4, 1024), rand(1024)
    x = rows.expand(800, 4, 1024)
    for operator in (
        torch_npu.npu_add_rms_norm,
        lambda *a: torch_npu.npu_add_layer_norm(*a, gamma),
    ):
        for large, small in zip(operator(x, x, gamma), operator(rows, rows, gamma), strict=True):
            assert torch.equal(large, small.expand_as(large))


def test_gradients_too_large_for_the_cache_equal_those_of_their_rows(isa):
    rows, gamma = rand(4, 1024), rand(1024)

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(torch_npu.npu_rms_norm(x, gamma)[0], x, x.flip(-1))[0]

    large = gradient(rows.expand(400, 4, 1024))
    assert torch.equal(large, gradient(rows).expand_as(large))


def test_both_addends_get_a_gradient_of_their_own():
    x1, x2, gamma = rand(3, 16).requires_grad_(), rand(3, 16).requires_grad_(), rand(16)
    torch_npu.npu_add_layer_norm(x1, x2, gamma, gamma)[0].square().sum().backward()
    expected = x1.grad.clone()
    x1.grad.zero_()
    assert expected.any()
    assert torch.equal(x2.grad, expected)


def test_half_precision_does_not_overflow_within_a_row():
    x = torch.full((2, 64), 6e4, dtype=torch.half).npu()
    y, _, total = torch_npu.npu_add_rms_norm(x, x, torch.ones_like(x[0]))
    assert y.eq(1).all()
    assert total.isinf().all()


def test_nan_and_infinity_stay_in_their_rows():
    x, gamma = rand(4, 37), rand(37)
    x[1, 36], x[2, 0] = math.nan, math.inf
    compare(torch_npu.npu_rms_norm, rms_norm, [x, gamma])
    compare(torch_npu.npu_layer_norm_eval, F.layer_norm, [x, [37]])


@pytest.mark.parametrize("shape", [(0, 8), (3, 0, 8), (3, 0)])
def test_empty_inputs(shape):
    x, gamma = rand(*shape, grad=True), rand(shape[-1], grad=True)
    compare(torch_npu.npu_rms_norm, rms_norm, [x, gamma], [rand(*shape)])
    compare(torch_npu.npu_add_layer_norm, add_layer_norm, [x, x, gamma, gamma])


def test_gradients_repeat_bit_for_bit():
    torch.set_num_threads(3)
    x, gamma, dy = rand(700, 96), rand(96), rand(700, 96)
    rstd = torch_npu.npu_rms_norm(x, gamma)[1]
    first, *others = (torch_npu.npu_rms_norm_backward(dy, x, gamma, rstd)[1] for _ in range(4))
    assert all(torch.equal(first, other) for other in others)


def test_layer_norm_eval_reshapes_its_parameters():
    x, weight, bias = torch.randn(3, 4, 8), torch.randn(32), torch.randn(1, 4, 8)
    expected = torch.nn.functional.layer_norm(x, [4, 8], weight.view(4, 8), bias[0])
    actual = torch_npu.npu_layer_norm_eval(x.npu(), [4, 8], weight.npu(), bias.npu())
    torch.testing.assert_close(actual.cpu(), expected)
