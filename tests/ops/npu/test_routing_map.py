"""Permutation by a map of marks, against indexing in float64."""

import pytest
import torch
import torch_npu
from support import FLOATS

TOKENS, EXPERTS, WIDTH = 7, 4, 19
permute = torch_npu.npu_moe_token_permute_with_routing_map
unpermute = torch_npu.npu_moe_token_unpermute_with_routing_map


def leaves(*sizes, dtype):
    values = torch.randn(sizes).to(dtype)
    return values.npu().requires_grad_(), values.double().requires_grad_()


def assert_close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.to(actual.dtype))


def backward(actual, expected):
    gradients = [torch.randn(each.shape).to(each.dtype) for each in actual]
    torch.autograd.backward(actual, [each.npu() for each in gradients])
    torch.autograd.backward(expected, [each.double() for each in gradients])


def routing(capacity):
    """A map with two marks for each token, and the token and the expert of each row."""
    marks = torch.rand(TOKENS, EXPERTS).argsort(1) < 2
    pairs = []
    for expert in range(EXPERTS):
        chosen = [token for token in range(TOKENS) if marks[token, expert]]
        if capacity:
            chosen = (chosen + [token for token in range(TOKENS) if token not in chosen])[:capacity]
        pairs += [(token, expert) for token in chosen]
    return marks, *torch.tensor(pairs).t()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("capacity", [None, 2, 6])
def test_permute(dtype, capacity):
    marks, owners, experts = routing(capacity)
    (x, exact), (probs, shares) = (
        leaves(TOKENS, WIDTH, dtype=dtype),
        leaves(*marks.shape, dtype=dtype),
    )
    rows, weights, indices = permute(
        x, marks.npu(), probs=probs, num_out_tokens=len(owners) + 1, drop_and_pad=bool(capacity)
    )
    assert torch.equal(rows.cpu().double(), exact[owners])
    assert torch.equal(weights.cpu().double(), shares[owners, experts])
    assert indices.tolist() == (owners if capacity else owners.argsort(stable=True)).tolist()

    backward([rows, weights], [exact[owners], shares[owners, experts]])
    assert_close(x.grad, exact.grad)
    assert_close(probs.grad, shares.grad)
    summed, nothing = torch_npu.npu_moe_token_permute_with_routing_map_grad(
        torch.ones_like(rows), None, indices, marks.npu(), EXPERTS, TOKENS, bool(capacity)
    )
    assert summed[:, 0].tolist() == owners.bincount(minlength=TOKENS).tolist()
    assert nothing is None


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("capacity", [None, 2, 6])
@pytest.mark.parametrize("weighted", [False, True])
def test_unpermute(dtype, capacity, weighted):
    marks, owners, experts = routing(capacity)
    rows, exact = leaves(len(owners), WIDTH, dtype=dtype)
    probs, shares = leaves(*marks.shape, dtype=dtype)
    indices = (owners if capacity else owners.argsort(stable=True)).int().npu()
    options = {"routing_map": marks.npu(), "drop_and_pad": bool(capacity)}
    tokens = unpermute(rows, indices, [TOKENS, WIDTH], probs=probs if weighted else None, **options)
    terms = exact * shares[owners, experts, None] if weighted else exact
    expected = torch.zeros(TOKENS, WIDTH).double().index_add(0, owners, terms)
    assert_close(tokens, expected)

    backward([tokens], [expected])
    assert_close(rows.grad, exact.grad)
    if weighted:
        assert_close(probs.grad, shares.grad)


def test_each_token_needs_as_many_marks():
    marks = torch.tensor([[True, True], [True, False]]).npu()
    with pytest.raises(RuntimeError, match="mark 2 experts for each token, but has 1 for token 1"):
        permute(torch.ones(2, 4).npu(), marks, num_out_tokens=4)
