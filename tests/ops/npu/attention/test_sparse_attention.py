"""Sparse attentions against dense attention in float64, under the masks that they stand for."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import (
    assert_rounded,
    assert_same_with_gradients,
    attention,
    ints,
    outside_band,
    paged,
    unselected,
)
from support import on_npu, use_chip
from torch.testing import assert_close

LENGTHS = [(5, 23), (0, 4), (7, 6)]  # Of queries and keys.


@pytest.fixture(autouse=True)
def any_size():
    use_chip("A2", lenient=True)


def draw_lists(block, key_heads):
    """[sequence, query, key head, 3], of which some end early."""
    lists = torch.full((3, 7, key_heads, 3), -1, dtype=torch.int32)
    for i, (_, keys) in enumerate(LENGTHS):
        order = torch.rand(7, key_heads, -(-keys // block)).argsort()[..., :3]
        lists[i, ..., : order.shape[-1]] = order
    lists[:, 1, :, 1:] = -1
    lists[:, 2] = -1
    return lists


def dense(q, k, v, lists, block, causal, sink=None):
    """Of padded [B, S, N, D]. Returns the output, maximum and sum likewise."""
    results = []
    for i, (queries, keys) in enumerate(LENGTHS):
        hidden = unselected(lists[i], block, 23, q.shape[2]) | (torch.arange(23) >= keys)
        hidden = hidden | (torch.arange(7)[:, None] >= queries)
        if causal:
            hidden = hidden | outside_band(7, 23, -99, keys - queries)
        heads = (t[i].transpose(0, 1) for t in (q, k, v))
        results.append(
            [t.transpose(0, 1) for t in attention(*heads, 0.3, excluded=hidden, sink=sink)]
        )
    return [torch.stack(parts) for parts in zip(*results, strict=True)]


def packed(tensor, side):
    return torch.cat([rows[: pair[side]] for rows, pair in zip(tensor, LENGTHS, strict=True)])


def lengths(side, layout):
    plain = ints([pair[side] for pair in LENGTHS])
    return (plain.cumsum(0).int() if layout == "TND" else plain).npu()


@pytest.mark.parametrize("layout", ["BSND", "TND"])
@pytest.mark.parametrize(("block", "mode"), [(1, 3), (4, 3), (4, 0)])
def test_sparse_flash_attention_and_its_gradients(layout, block, mode):
    def shaped(tensor, side=0):
        return packed(tensor, side) if layout == "TND" else tensor

    def ours(q, k, v, q_rope, k_rope):
        output, largest, total = torch_npu.npu_sparse_flash_attention(
            *(shaped(q), shaped(k, 1), shaped(v, 1), shaped(lists).npu(), 0.3),
            query_rope=shaped(q_rope),
            key_rope=shaped(k_rope, 1),
            actual_seq_lengths_query=lengths(0, layout),
            actual_seq_lengths_kv=lengths(1, layout),
            layout_query=layout,
            layout_kv=layout,
            sparse_block_size=block,
            sparse_mode=mode,
            return_softmax_lse=True,
        )
        found.extend(t.transpose(-3, -2).flatten(-2).cpu().double() for t in (largest, total))
        return output

    def exact(q, k, v, q_rope, k_rope):
        joined = torch.cat([q, q_rope], -1), torch.cat([k, k_rope], -1)
        output, *statistics = map(shaped, dense(*joined, v, lists, block, mode == 3))
        assert_close(found, [t[..., 0].detach() for t in statistics], rtol=1e-5, atol=1e-5)
        return output

    lists, found = draw_lists(block, 2), []
    sizes = [(7, 4, 8), (23, 2, 8), (23, 2, 8), (7, 4, 3), (23, 2, 3)]
    assert_same_with_gradients(ours, exact, [torch.randn(3, *each) for each in sizes])


def decode(operator, q, cache, lists, *modes, **options):
    pages, table = paged(cache, 4, [keys for _, keys in LENGTHS])
    return operator(
        *(packed(q, 0).npu(), pages, pages, packed(lists, 0).npu(), 0.3, *modes),
        block_table=table,
        actual_seq_lengths_query=lengths(0, "TND"),
        actual_seq_lengths_kv=lengths(1, "PA_BSND"),
        layout_query="TND",
        layout_kv="PA_BSND",
        **on_npu(options),
    )


def test_a_paged_cache_with_sinks():
    q, cache, sinks = (
        torch.randn(3, 7, 4, 8).half(),
        torch.randn(3, 23, 1, 8).half(),
        torch.randn(4),
    )
    lists = draw_lists(1, 1)
    output, largest, _ = decode(torch_npu.npu_sparse_flash_attention, q, cache, lists, sinks=sinks)
    assert_rounded(output, packed(dense(q, cache, cache, lists, 1, True, sinks)[0], 0))
    assert largest.shape == (0,)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_a_quantised_cache(dtype):
    use_chip("950", lenient=True)
    q, rope = torch.randn(3, 7, 4, 18).bfloat16(), torch.randn(3, 23, 1, 2).bfloat16()
    codes, scales = (torch.randn(3, 23, 1, 16) * 20).to(dtype), torch.rand(3, 23, 1, 2) / 20
    cache = torch.cat([t.view(torch.uint8) for t in (codes, rope, scales)], -1).view(dtype)
    lists, operator = draw_lists(1, 1), torch_npu.npu_kv_quant_sparse_flash_attention
    output = decode(operator, q, cache, lists, 2, 2, tile_size=8, rope_head_dim=2)
    values = codes.double() * scales.repeat_interleave(8, -1)
    assert_rounded(
        output, packed(dense(q, torch.cat([values, rope], -1), values, lists, 1, True)[0], 0)
    )


def test_an_index_beyond_its_sequence_is_named():
    q, cache, lists = torch.randn(3, 7, 4, 8), torch.randn(3, 23, 1, 8), draw_lists(1, 1)
    lists[2, 4, 0, 0] = 6
    with pytest.raises(RuntimeError, match="from -1 to 5 for sequence 2, but its query 4 has 6"):
        decode(torch_npu.npu_sparse_flash_attention, q, cache, lists)


@pytest.mark.parametrize("layout", ["BNSD", "TND"])
def test_block_sparse_attention_and_its_gradients(layout):
    def shaped(tensor, side=0):
        return packed(tensor, side) if layout == "TND" else tensor.transpose(1, 2)

    def ours(q, k, v):
        output, logs = torch_npu.npu_block_sparse_attention(
            *(shaped(q), shaped(k, 1), shaped(v, 1), mask.npu(), [3, 5]),
            q_input_layout=layout,
            kv_input_layout=layout,
            num_key_value_heads=2,
            scale_value=0.3,
            actual_seq_lengths=[queries for queries, _ in LENGTHS],
            actual_seq_lengths_kv=[keys for _, keys in LENGTHS],
        )
        found.append(logs.cpu().double())
        return output

    def exact(q, k, v):
        output, largest, total = map(shaped, dense(q, k, v, lists, 5, False))
        assert_close(found[0], (largest + total.log()).detach(), rtol=1e-5, atol=1e-5)
        return output

    mask, found = (torch.rand(3, 4, 3, 5) < 0.5).to(torch.int8), []
    lists = torch.arange(5).where(mask != 0, -1).repeat_interleave(3, 2)[:, :, :7].transpose(1, 2)
    tensors = [torch.randn(3, 7, 4, 8), *torch.randn(2, 3, 23, 2, 8)]
    assert_same_with_gradients(ours, exact, tensors)


@pytest.mark.parametrize("sizes", [(2, 2, 3, 4, 5), (1, 1, 3, 700, 600)])
def test_floyd_attention_and_its_gradients(sizes):
    def ours(*tensors):
        return torch_npu.npu_fused_floyd_attention(
            *tensors, atten_mask=mask.npu(), scale_value=0.3
        )[2]

    def exact(q, k_ij, v_ij, k_jk, v_jk):
        keys, values = (
            ij[:, :, :, None] + jk.transpose(2, 3)[:, :, None]
            for ij, jk in [(k_ij, k_jk), (v_ij, v_jk)]
        )
        scores = (0.3 * (q[..., None, :] * keys).sum(-1)).masked_fill(mask, -torch.inf)
        return (scores.softmax(-1)[..., None] * values).sum(-2)

    batch, heads, n, m, pivots = sizes
    mask = torch.rand(batch, 1, n, 1, pivots) < torch.arange(pivots).clamp(max=1) * 0.3
    shapes = [(n, m), (n, pivots), (n, pivots), (pivots, m), (pivots, m)]
    assert_same_with_gradients(ours, exact, [torch.randn(batch, heads, *s, 2) for s in shapes])
