"""Attention composed in float64, and the layouts and masks of the Ascend operators."""

import functools

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only


def attention(q, k, v, scale, *, excluded=None, bias=None, sink=None, kept=None):
    """Of [..., heads, rows, features]. Returns the output, and each row's maximum and sum."""
    group = q.shape[-3] // k.shape[-3]
    k, v = (t.double().repeat_interleave(group, -3) for t in (k, v))
    scores = scale * q.double() @ k.mT
    if bias is not None:
        scores = scores + bias
    if excluded is not None:
        scores = scores.masked_fill(excluded, -torch.inf)
    extra = torch.tensor(-torch.inf) if sink is None else sink[:, None, None]
    scores = torch.cat([scores, extra.double().expand(*scores.shape[:-1], 1)], -1)
    largest = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdim=True)
    probabilities = weights[..., :-1] / total.where(total > 0, 1)
    return (probabilities if kept is None else probabilities * kept) @ v, largest, total


def outside_band(queries, keys, low, high):
    """True unless low <= key - query <= high."""
    distance = torch.arange(keys) - torch.arange(queries)[:, None]
    return (distance < low) | (distance > high)


def to_layout(tensor, layout):
    """From BNSD."""
    tensor = tensor.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return tensor.flatten(-2) if "H" in layout else tensor


def pack(sequences, layout="TND"):
    """From a list of [heads, rows, features]."""
    joined = torch.cat(list(sequences), 1)
    return joined if layout == "NTD" else joined.transpose(0, 1)


@functools.cache
def compressed_mask(*, prefix=False):
    square = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
    below = (torch.arange(2048) >= 1024).expand(1024 if prefix else 0, 2048)
    return torch.cat([square, below]).npu()


def assert_rounded(actual, exact):
    """As near as one rounding to `actual`'s dtype, after float32 sums."""
    assert_close(actual.cpu().double(), exact, rtol=torch.finfo(actual.dtype).eps / 2, atol=2e-5)


def assert_same_with_gradients(ours, exact, tensors):
    """Two functions of the tensors: one on the device, and one in float64."""
    results = []
    for function, move in [(ours, torch.Tensor.npu), (exact, torch.Tensor.double)]:
        leaves = [move(t).requires_grad_() for t in tensors]
        output = function(*leaves)
        dy = move(torch.arange(output.numel()).sin().view(output.shape))
        results.append(
            [t.cpu().double() for t in (output, *torch.autograd.grad(output, leaves, dy))]
        )
    assert_close(*results, rtol=1e-4, atol=1e-4)


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def unselected(lists, block, keys, heads):
    """[heads, queries, keys], from the blocks in [queries, key heads, entries]."""
    selected = (lists[..., None] == torch.arange(keys) // block).any(-2)
    return ~selected.transpose(0, 1).repeat_interleave(heads // lists.shape[1], 0)


def paged(padded, size, lengths):
    """A strided cache on the device, with the pages of [B, S, ...] in reverse, and its table."""
    count = -(-padded.shape[1] // size)
    rows = torch.arange(count * size).clamp(max=padded.shape[1] - 1)
    pages = padded.view(torch.uint8 if padded.itemsize == 1 else padded.dtype)[:, rows]
    pages = pages.unflatten(1, (count, size)).flatten(0, 1).flip(0)
    table = torch.arange(len(pages), dtype=torch.int32).flip(0).view(-1, count)
    table[torch.arange(count) * size >= torch.tensor(lengths)[:, None]] = -1
    return torch.stack([pages, pages], 1).view(padded.dtype).npu()[:, 0], table.npu()


def on_meta(values):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), values)
