import math
from functools import partial

import pytest
import torch
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare, dtypes, leading_sizes, lengths, strided
from support import FLOATS


def silu(x):
    return x * x.sigmoid()


def fast_gelu(x):
    return x * (1.702 * x).sigmoid()


def erf_gelu(x):
    return x / 2 * (-x / math.sqrt(2)).erfc()


def tanh_gelu(x):
    return x * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()


def swiglu(x, dim=-1):
    a, b = x.chunk(2, dim)
    return silu(a) * b


def geglu(x, dim=-1, approximate=1, activate_left=False):
    linear, gate = x.chunk(2, dim)[:: -1 if activate_left else 1]
    activated = [erf_gelu, tanh_gelu][approximate](gate)
    return activated * linear, activated


POINTWISE = {
    "gelu": (torch_npu.npu_gelu, erf_gelu),
    "tanh gelu": (partial(torch_npu.npu_gelu, approximate="tanh"), tanh_gelu),
    "npu_fast_gelu": (torch_npu.npu_fast_gelu, fast_gelu),
    "fast_gelu": (torch_npu.fast_gelu, fast_gelu),
    "silu": (torch_npu.npu_silu, silu),
    "silu_": (lambda x: torch_npu.npu_silu_(x.contiguous().clone()), silu),
}


@settings(max_examples=70)
@given(st.data(), st.sampled_from(list(POINTWISE)), leading_sizes(0, 4), lengths, dtypes)
def test_pointwise(data, name, leading, length, dtype):
    if dtype == torch.bfloat16 and name in ("fast_gelu", "silu", "silu_"):
        dtype = torch.float16
    x, dy = (data.draw(strided([*leading, length], dtype, grad=grad)) for grad in (True, False))
    (y,) = compare(*POINTWISE[name], [x], [dy])
    assert y.dtype == dtype


@settings(max_examples=70)
@given(st.data(), leading_sizes(0, 4), lengths, dtypes, st.sampled_from([None, 0, 1]))
def test_gated(data, leading, length, dtype, approximate):
    shape = [*leading, length]
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    dy = data.draw(strided(shape, dtype, grad=False))
    shape[dim] *= 2
    x = data.draw(strided(shape, dtype))
    if approximate is None:
        results = compare(torch_npu.npu_swiglu, swiglu, [x, dim], [dy])
    else:
        inputs = [x, dim, approximate, data.draw(st.booleans())]
        results = compare(torch_npu.npu_geglu, geglu, inputs, [dy])
    assert {result.dtype for result in results} == {dtype}


@pytest.mark.parametrize("dtype", FLOATS)
def test_defaults_on_every_instruction_set(isa, dtype):
    for operator, reference in [(torch_npu.npu_swiglu, swiglu), (torch_npu.npu_geglu, geglu)]:
        x = rand(101, 666, dtype=dtype, grad=True)
        compare(operator, reference, [x], [rand(101, 333, dtype=dtype)])


@pytest.mark.parametrize("name", POINTWISE)
def test_special_values(name):
    operator, reference = POINTWISE[name]
    values = [0, -0.0, 1e-30, 30, -30, 1e20, -1e20, 3e38, -3e38, math.inf, -math.inf, math.nan]
    x = torch.tensor(values).npu().requires_grad_()
    twin = exact(x)
    for y in (operator(x), reference(twin)):
        y.sum().backward()
    torch.testing.assert_close(
        exact(operator(x)), reference(twin), rtol=1e-5, atol=1e-37, equal_nan=True
    )
    assert_close(x.grad, twin.grad)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_inputs(shape):
    compare(torch_npu.npu_fast_gelu, fast_gelu, [rand(*shape, grad=True)], [rand(*shape)])
    if shape:
        y, _ = torch_npu.npu_geglu(x := rand(*shape, grad=True))
        y.sum().backward()
        assert (y.shape, x.grad.shape) == ((*shape[:-1], shape[-1] // 2), shape)


def test_silu_in_place_writes_through_a_view():
    x = rand(6, 10)
    expected = exact(x)
    expected[:, ::2] = silu(expected[:, ::2])
    view = x[:, ::2]
    assert torch_npu.npu_silu_(view) is view
    assert_close(x, expected)


def test_gelu_backward_broadcasts_and_promotes():
    grad, x = torch.randn(3, 1), torch.randn(40).half()
    expected = torch.ops.aten.gelu_backward(grad.expand(3, 40), x.float().expand(3, 40))
    torch.testing.assert_close(torch_npu.npu_gelu_backward(grad.npu(), x.npu()).cpu(), expected)
