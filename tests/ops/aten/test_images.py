"""Max pooling and nearest upsampling only choose elements, so they give the CPU's bits."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.aten.cpu_peer import FLOATS, assert_like_the_cpu, with_special_values

EXACT = {"rtol": 0, "atol": 0}


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=60)
@given(pairs(1, 45), pairs(1, 5), pairs(1, 4), pairs(0, 2), st.booleans(), st.sampled_from(FLOATS))
def test_max_pooling(isa, size, window, stride, padding, ceil_mode, dtype):
    torch.npu.use_compatible_impl(True)  # Then the card gives true indices.
    settings = window, stride, padding, 1, ceil_mode

    def with_indices(x):
        values, indices = F.max_pool2d(x, *settings, return_indices=True)
        return values, indices.long()

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(F.max_pool2d(x, *settings).sum(), x)

    x = with_special_values(torch.randint(-3, 0, (2, 2, *size)).to(dtype), 0.3)
    for function in (with_indices, gradient, lambda x: F.max_pool2d(x[0], *settings)):
        assert_like_the_cpu(function, x, **EXACT)


@pytest.mark.parametrize("shape", [(1, 3, 150, 131), (1, 1, 3, 9000), (40, 30, 4, 4)])
def test_max_pooling_in_bands_and_threads(shape):
    assert_like_the_cpu(lambda x: F.max_pool2d(x, 3, 2, 1), torch.randn(shape), **EXACT)


def test_max_pooling_in_forward_mode():
    def derivative(x, tangent):
        with torch.autograd.forward_ad.dual_level():
            pooled = F.max_pool2d(torch.autograd.forward_ad.make_dual(x, tangent), 2)
            return torch.autograd.forward_ad.unpack_dual(pooled).tangent

    assert_like_the_cpu(derivative, *torch.randn(2, 1, 2, 6, 6), **EXACT)


@settings(max_examples=150)
@given(
    pairs(1, 70),
    st.one_of(
        st.fixed_dictionaries({"size": pairs(0, 150)}),
        st.fixed_dictionaries({"scale_factor": st.sampled_from([2, 3, 0.5, 2.01, 1.01, (1, 2)])}),
        st.fixed_dictionaries({"scale_factor": st.floats(0.3, 4)}),
    ),
    st.sampled_from(FLOATS),
)
def test_nearest_upsampling(size, options, dtype):
    x = torch.randn(2, 3, *size, dtype=dtype)
    assert_like_the_cpu(lambda x: F.interpolate(x, **options), x, **EXACT)
