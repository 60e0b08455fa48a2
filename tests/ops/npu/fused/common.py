"""Inputs with arbitrary strides, and the comparison with float64, for the fused operators."""

import torch
from hypothesis import strategies as st
from ops.norm_support import assert_close, exact, rand
from support import FLOATS

dtypes = st.sampled_from(FLOATS)
lengths = st.one_of(st.integers(1, 70), st.sampled_from([128, 257]))


def leading_sizes(fewest=0, most=3):
    return st.lists(st.integers(1, 4), min_size=fewest, max_size=most)


@st.composite
def strided(draw, shape, dtype, *, grad=True):
    """Contiguous, or permuted and cut from a larger tensor, usually with its rows left whole."""
    torch.manual_seed(draw(st.integers(0, 99)))
    dims = list(range(len(shape)))
    kind = draw(st.sampled_from(["contiguous", "whole rows", "whole rows", "anything"]))
    if kind == "contiguous" or not dims:
        return rand(*shape, dtype=dtype, grad=grad)
    order = draw(st.permutations(dims))
    if kind == "whole rows":
        order.sort(key=lambda dim: dim == dims[-1])
    margins = [draw(st.integers(0, 2)) for _ in dims]
    larger = rand(*(shape[dim] + margins[dim] for dim in order), dtype=dtype)
    view = larger.permute([order.index(dim) for dim in dims])
    return view[tuple(slice(margin, None) for margin in margins)].detach().requires_grad_(grad)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def compare(operator, reference, inputs, gradients=(), *, roundings=0):
    """Checks every result. `gradients` has one entry for each leading result, or None to skip it.

    `roundings` counts the rounded values that the backward pass must start from.
    """
    twins = [exact(tensor) for tensor in inputs]
    results, expected = as_tuple(operator(*inputs)), as_tuple(reference(*twins))
    for result, value in zip(results, expected, strict=True):
        assert result.is_contiguous()
        assert_close(result, value)
    used = [i for i, gradient in enumerate(gradients) if gradient is not None]
    if not used:
        return results
    torch.autograd.backward([results[i] for i in used], [gradients[i] for i in used])
    torch.autograd.backward([expected[i] for i in used], [exact(gradients[i]) for i in used])
    for tensor, twin in zip(inputs, twins, strict=True):
        if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
            wanted = torch.zeros_like(twin) if twin.grad is None else twin.grad
            assert_close(tensor.grad, wanted, tensor.dtype, roundings=roundings)
    return results
