"""Copies between tensors whose axes lie in different orders, against the CPU's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

DTYPES = [torch.uint8, torch.bfloat16, torch.float32, torch.int64]
DEVICES = [("npu", "npu"), ("cpu", "npu"), ("npu", "cpu")]
MARGIN = 3


def view_of(memory, sizes, order):
    """A dense tensor in the middle of `memory`, with the axes `order` from the outermost."""
    stored = memory[MARGIN:-MARGIN].view([sizes[axis] for axis in order])
    return stored.permute([order.index(axis) for axis in range(len(sizes))])


@settings(max_examples=300)
@given(st.data(), st.integers(2, 4), st.sampled_from(DTYPES), st.sampled_from(DEVICES))
def test_any_two_orders_of_axes(data, rank, dtype, devices):
    sizes = [data.draw(st.sampled_from([1, 2, 5, 16, 19, 33])) for _ in range(rank)]
    to_order, from_order = (data.draw(st.permutations(range(rank))) for _ in range(2))
    source, expected = torch.randint(256, (2, torch.Size(sizes).numel() + 2 * MARGIN)).to(dtype)
    actual = expected.to(devices[0], copy=True)

    view_of(actual, sizes, to_order).copy_(view_of(source.to(devices[1]), sizes, from_order))
    view_of(expected, sizes, to_order).copy_(view_of(source, sizes, from_order))
    assert actual.cpu().equal(expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1100, 1024), (3, 70, 4096), (3, 4096, 70)])
def test_large_transposed_views(dtype, shape):
    x = torch.randint(256, shape).to(dtype)
    assert x.npu().mT.contiguous().cpu().equal(x.mT)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :20].T,
        lambda x: x[::2].T,
        lambda x: x[:1].expand(40, 40).T,
        lambda x: torch._neg_view(x).T,
    ],
    ids=["narrowed", "strided", "expanded", "negated"],
)
def test_views_that_only_resemble_a_transposition(view):
    x = torch.randn(40, 40)
    assert view(x.npu()).contiguous().cpu().equal(view(x))


def test_a_transposition_in_place_is_refused():
    x = torch.randn(40, 40).npu()
    with pytest.raises(RuntimeError, match="single memory location"):
        x.copy_(x.T)
