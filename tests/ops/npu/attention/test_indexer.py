"""The lightning indexer and its losses against their definitions in float64."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import (
    assert_same_with_gradients,
    attention,
    ints,
    outside_band,
    paged,
    unselected,
)
from support import on_npu, use_chip
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def any_size():
    use_chip("A2", lenient=True)


def index_scores(q, k, w, causal=True):
    """[..., queries, keys]"""
    products = torch.einsum("...qnd,...kd->...qkn", q.double(), k[..., 0, :].double())
    scores = (products.relu() * w[..., None, :]).sum(-1)
    queries, keys = scores.shape[-2:]
    return scores.masked_fill(
        outside_band(queries, keys, -keys - queries, keys - queries) & causal, -torch.inf
    )


def best(scores, count):
    values, places = scores.sort(descending=True, stable=True)
    places = places.where(values > -torch.inf, -1)[..., :count]
    return torch.nn.functional.pad(places, (0, count - places.shape[-1]), value=-1)[..., None, :]


@pytest.mark.parametrize("mode", [0, 3])
@pytest.mark.parametrize("quantised", [False, True])
def test_the_best_keys_of_a_paged_cache(mode, quantised):
    """Small integers keep the scores exact, and make many equal. The last sequence takes blocks."""
    lengths = [(3, 9), (0, 2), (5, 3), (2, 0), (300, 1000)]
    q, w = torch.randint(-2, 3, (310, 4, 8)), torch.randint(-2, 3, (310, 4)).half()
    k = torch.randint(-2, 3, (5, 1000, 1, 8))
    q_scale, k_scale = (2.0 ** torch.randint(2, t.shape[:-1]).half() for t in (q, k))
    key_lengths = [keys for _, keys in lengths]
    if not quantised:
        q, k = q * q_scale[..., None], k * k_scale[..., None]
    pages, table = paged(k.to(torch.int8) if quantised else k, 16, key_lengths)
    options = {
        "actual_seq_lengths_query": ints([queries for queries, _ in lengths]).cumsum(0).int().npu(),
        "actual_seq_lengths_key": ints(key_lengths).npu(),
        **{"block_table": table, "layout_query": "TND", "layout_key": "PA_BSND"},
        **{"sparse_count": 6, "sparse_mode": mode},
    }
    if quantised:
        scales = q_scale.npu(), paged(k_scale, 16, key_lengths)[0]
        codes = q.to(torch.int8).npu()
        found = torch_npu.npu_quant_lightning_indexer(
            codes, pages, w.npu(), *scales, 0, 0, **options
        )
        q, k = q * q_scale[..., None], k * k_scale[..., None]
    else:
        found, _ = torch_npu.npu_lightning_indexer(q.npu(), pages, w.npu(), **options)
    parts = zip(
        *(t.split([queries for queries, _ in lengths]) for t in (q, w)), k, key_lengths, strict=True
    )
    exact = [best(index_scores(q, k[:keys], w, mode == 3), 6) for q, w, k, keys in parts]
    assert found.cpu().equal(torch.cat(exact).int())


def test_the_gradients_of_the_best_scores():
    def ours(*tensors):
        values = torch_npu.npu_lightning_indexer(*tensors, sparse_count=4, return_value=True)[1]
        return values.clamp(min=-99)

    def exact(*tensors):
        return index_scores(*tensors).topk(4)[0][:, :, None].clamp(min=-99)

    tensors = [torch.randn(2, 6, 16, 8), torch.randn(2, 7, 1, 8), torch.randn(2, 6, 16)]
    assert_same_with_gradients(ours, exact, tensors)


@pytest.mark.parametrize(
    ("sparse", "layout", "queries", "keys"),
    [(False, "BSND", 5, 8), (False, "TND", 300, 600), (True, "BSND", 5, 8), (True, "TND", 5, 5)],
)
def test_the_losses(sparse, layout, queries, keys):
    key_heads = 1 if sparse else 2
    q, k = torch.randn(2, queries, 4, 11), torch.randn(2, keys, key_heads, 11)
    indexer = [
        torch.randn(2, queries, 3, 8) / 3,
        torch.randn(2, keys, 1, 8),
        torch.randn(2, queries, 3),
    ]
    leaves = [t.double().requires_grad_() for t in indexer]
    scores = index_scores(*leaves)
    lists = best(scores.detach(), 3).int()
    if sparse:
        scores = scores.masked_fill(
            torch.cat([unselected(each, 1, keys, 1) for each in lists]), -torch.inf
        )
    hidden = scores.isinf()
    identity = torch.eye(keys).expand(2, key_heads, keys, keys)
    p, *statistics = attention(
        q.transpose(1, 2), k.transpose(1, 2), identity, 0.3, excluded=hidden[:, None]
    )
    target = p.mean(1)[~hidden]
    loss = (target * (target.log() - scores.log_softmax(-1)[~hidden])).sum()
    expected = [*torch.autograd.grad(loss, leaves), loss.detach()[None]]

    def shaped(tensor):
        return (tensor.flatten(0, 1) if layout == "TND" else tensor).npu()

    options = {"layout": layout}
    if layout == "TND":
        options |= {"actual_seq_qlen": [queries, 2 * queries], "actual_seq_klen": [keys, 2 * keys]}
    grouped = (t[..., 0].float().transpose(1, 2).unflatten(2, (key_heads, -1)) for t in statistics)
    statistics = [shaped(t).transpose(-3, -2) for t in grouped]
    tensors = [*map(shaped, (q[..., :8], k[..., :8], *indexer))]
    ropes = {"query_rope": shaped(q[..., 8:]), "key_rope": shaped(k[..., 8:])}
    if sparse:
        operator, rest = (
            torch_npu.npu_sparse_lightning_indexer_grad_kl_loss,
            [shaped(lists), *statistics],
        )
    else:
        own = torch_npu.npu_dense_lightning_indexer_softmax_lse(*tensors[2:], **options)
        logs = (own[0] + own[1].log()).cpu().double().view(2, queries)
        assert_close(logs, scores.detach().logsumexp(-1), rtol=1e-5, atol=1e-5)
        operator, rest = torch_npu.npu_dense_lightning_indexer_grad_kl_loss, [*statistics, *own]
    results = operator(*on_npu([*tensors, *rest]), 0.3, **ropes, **options)
    for actual, value in zip(results, expected, strict=True):
        assert_close(actual.cpu().double().view(value.shape), value, rtol=1e-4, atol=1e-4)
