"""Native sparse attention's three steps against their definitions in float64."""

import itertools

import pytest
import torch
import torch_npu
from ops.npu.attention_support import (
    assert_rounded,
    assert_same_with_gradients,
    attention,
    ints,
    paged,
    unselected,
)
from support import use_chip


@pytest.fixture(autouse=True)
def any_size():
    use_chip("A2", lenient=True)


def test_compression_and_its_gradients():
    def exact(x, weight):
        starts = [3, 5, 7, 9, 14]  # The sequences are 0:3, 3:14 and 14:18.
        return torch.stack([(x[i : i + 4] * weight[..., None]).sum(0) for i in starts])

    assert_same_with_gradients(
        lambda *tensors: torch_npu.npu_nsa_compress(*tensors, 4, 2, actual_seq_len=[3, 14, 18]),
        exact,
        [torch.randn(18, 2, 5), torch.randn(4, 2)],
    )


def test_only_a_window_that_has_just_ended_is_cached():
    x, weight, lengths = torch.randn(3, 12, 2, 5).half(), torch.randn(4, 2).half(), [10, 7, 3]
    pages, table = paged(x, 4, lengths)
    cache = torch.zeros(3, 2, 5).half().npu()
    torch_npu.npu_nsa_compress_infer(
        *(pages, weight.npu(), ints([2, -1, 0]).npu(), 4, 2, 4),
        block_table=table,
        actual_seq_len=lengths,
        cache=cache,
    )
    assert_rounded(cache[2], (x[0, 6:10].double() * weight[..., None]).sum(0))
    assert not cache[:2].any()


def attend(q, k, v, hidden=None):
    """Of [tokens, heads, features]."""
    return attention(*(t.transpose(0, 1) for t in (q, k, v)), 0.3, excluded=hidden)[0].transpose(
        0, 1
    )


def ranked(q, k, hidden, forced):
    """The four most important blocks of 64, from keys that cover 32 tokens and are 16 apart."""
    p = (
        attend(q, k, torch.eye(len(k))[:, None].expand(-1, 2, -1), hidden)
        .unflatten(1, (2, -1))
        .sum(2)
    )
    importance = torch.zeros(len(q), 2, forced.shape[-1], dtype=torch.float64)
    for block, m, n in itertools.product(range(forced.shape[-1]), range(4), range(2)):
        if (key := 4 * (block + 1) - m - n) < len(k):
            importance[..., block] += p[..., key]
    importance.masked_fill_(forced[:, None], torch.inf)
    return importance.argsort(descending=True, stable=True)[..., :4].int()


def test_attention_over_compressed_keys():
    def ours(*tensors):
        output, lists, _, _ = torch_npu.npu_nsa_compress_attention(
            *(*tensors, 0.3, 4, 32, 16, 64, 4),
            topk_mask=forced.npu(),
            atten_mask=hidden.npu(),
            actual_seq_qlen=[3, 8],
            actual_cmp_seq_kvlen=[30, 52],
            actual_sel_seq_kvlen=[8, 14],
        )
        found.extend(lists.cpu().split([3, 5]))
        return output

    def exact(q, k, v):
        outputs = []
        for queries, keys, values, lists in zip(
            q.split([3, 5]), k.split([30, 22]), v.split([30, 22]), found, strict=True
        ):
            own = hidden[: len(queries), : len(keys)]
            blocks = forced[: len(queries), : -(-len(keys) // 4)]
            assert lists.equal(ranked(queries.detach(), keys.detach(), own, blocks))
            outputs.append(attend(queries, keys, values, own))
        return torch.cat(outputs)

    hidden, forced, found = torch.rand(5, 30) < 0.3, torch.eye(5, 8).bool(), []
    hidden[1] = True
    tensors = [torch.randn(8, 4, 8), torch.randn(52, 2, 8), torch.randn(52, 2, 5)]
    assert_same_with_gradients(ours, exact, tensors)


def test_attention_over_selected_blocks():
    def ours(*tensors):
        totals = {"actual_seq_qlen": [3, 8], "actual_seq_kvlen": [16, 30]}
        return torch_npu.npu_nsa_select_attention(*tensors, lists.npu(), 0.3, 4, 4, 2, **totals)[0]

    def exact(q, k, v):
        first = attend(q[:3], k[:16], v[:16], unselected(lists[:3], 4, 16, 4))
        return torch.cat([first, attend(q[3:], k[16:], v[16:], unselected(lists[3:], 4, 14, 4))])

    lists = torch.rand(8, 2, 4).argsort()[..., :2].int()
    tensors = [torch.randn(8, 4, 8), torch.randn(30, 2, 8), torch.randn(30, 2, 5)]
    assert_same_with_gradients(ours, exact, tensors)


@pytest.mark.parametrize("layout", ["TND", "BSND", "BSH"])
def test_decoding(layout):
    q, k, v = (
        torch.randn(2, 1, 4, 8).half(),
        torch.randn(2, 30, 2, 8).half(),
        torch.randn(2, 30, 2, 5).half(),
    )
    lengths, lists = [30, 19], ints([[[3, 0], [1, -1]], [[2, 1], [0, 2]]])
    (keys, table), (values, _) = (
        paged(t if layout == "BSND" else t.flatten(2), 4, lengths) for t in (k, v)
    )
    tensors = {"TND": q[:, 0], "BSND": q, "BSH": q.flatten(2)}[layout].npu(), keys, values
    options = {"layout": layout, "block_table": table}
    selected = torch_npu.npu_nsa_select_attention_infer(
        *tensors, lists.npu(), 0.3, 4, 2, 8, 2, 4, actual_seq_kvlen=lengths, **options
    )
    for i, n in enumerate(lengths):
        exact = attend(q[i], k[i, :n], v[i, :n], unselected(lists[i, None], 8, n, 4))
        assert_rounded(selected[i].view(exact.shape), exact)
    if layout == "BSH":
        return
    output, best = torch_npu.npu_nsa_compress_attention_infer(
        *tensors, 0.3, 4, 2, 64, 4, 4, 32, 16, actual_cmp_seq_kvlen=lengths, **options
    )
    for i, (n, blocks) in enumerate(zip(lengths, [8, 5], strict=True)):
        assert_rounded(output[i].view(1, 4, 5), attend(q[i], k[i, :n], v[i, :n]))
        forced = torch.tensor([[True, *[False] * (blocks - 3), True, True]])
        assert best[i].cpu().view(1, 2, 4).equal(ranked(q[i], k[i, :n], None, forced))
