"""Each token's choice of experts, against float64."""

import itertools
import math

import pytest
import torch
import torch_npu
from support import FLOATS, on_npu, use_chip

gate = torch_npu.npu_moe_gating_top_k


def ranked(values):
    return sorted(range(len(values)), key=lambda i: -values[i])


def members_of_best_groups(row, groups, kept, summed):
    size = len(row) // groups
    totals = [sum(sorted(row[g * size : (g + 1) * size])[-summed:]) for g in range(groups)]
    return [i for i in range(len(row)) if i // size in ranked(totals)[:kept]]


def best_experts(scores, k, groups=1, kept=1, summed=1):
    chosen = []
    for row in scores.tolist():
        allowed = members_of_best_groups(row, groups, kept, summed)
        chosen.append([i for i in ranked(row) if i in allowed][:k])
    return torch.tensor(chosen)


def assert_close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.to(actual.dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("norm_type", "renorm"), [(0, 0), (0, 1), (1, 0)])
def test_grouped_gating_and_its_gradient(dtype, norm_type, renorm):
    use_chip("A2", lenient=True)  # The card has no gradient for softmax.
    for groups, kept, mode in [(1, 1, 1), (4, 2, 0), (4, 2, 1), (4, 4, 1)]:
        values, bias = torch.randn(24, 9).to(dtype).t(), torch.randn(24).to(dtype)
        x, exact = values.npu().requires_grad_(), values.double().requires_grad_()
        options = {"group_count": groups, "k_group": kept, "group_select_mode": mode}
        options |= {"norm_type": norm_type, "renorm": renorm, "eps": 0.125}
        y, experts, scores = gate(x, 5, bias=bias.npu(), routed_scaling_factor=2.5, **options)

        shares = exact.sigmoid() if norm_type else exact.softmax(1)
        chosen = best_experts(shares + bias, 5, groups, kept, mode + 1)
        weights = shares.gather(1, chosen)
        if norm_type or renorm:
            weights = weights / (weights.sum(1, keepdim=True) + 0.125)
        assert (y.dtype, experts.dtype, scores.dtype) == (dtype, torch.int32, torch.float32)
        assert experts.tolist() == chosen.tolist()
        assert_close(y, 2.5 * weights)
        assert_close(scores, shares)

        gradient = torch.randn(9, 5).to(dtype)
        y.backward(gradient.npu())
        (2.5 * weights).backward(gradient.double())
        assert_close(x.grad, exact.grad)


def test_ties_go_to_the_lower_expert_and_nan_comes_first():
    x = torch.tensor([[1.0, 2, 2, 2, 1, 2], [0, 1, math.nan, 3, math.nan, -math.inf]])
    assert gate(x.npu(), 3, norm_type=1)[1].tolist() == [[1, 2, 3], [2, 4, 3]]
    assert gate(x[:1].npu(), 3, group_count=2)[1].tolist() == [[1, 2, 0]]


def test_hashed_gating():
    x, ids, table = torch.randn(5, 8), torch.randint(20, (5,)), torch.randint(8, (20, 3))
    y, experts, _ = gate(x.npu(), 3, input_ids=ids.npu(), tid2eid=table.npu(), norm_type=1)
    weights = x.double().sigmoid().gather(1, table[ids])
    assert experts.tolist() == table[ids].tolist()
    assert_close(y, weights / weights.sum(1, keepdim=True))
    with pytest.raises(RuntimeError, match=r"tid2eid\[input_ids\] must hold values from 0 to 7"):
        gate(x.npu(), 3, input_ids=ids.npu(), tid2eid=(table + 8).npu())


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_before_or_after_the_choice(dtype):
    x, finished = torch.randn(2, 5, 11).to(dtype), torch.rand(2, 5) < 0.3
    chosen = best_experts(x.flatten(0, 1), 3).view(2, 5, 3)
    for renorm, wanted in itertools.product((0, 1), (False, True)):
        y, experts, shares = torch_npu.npu_moe_gating_top_k_softmax_v2(
            x.npu(), k=3, finished=finished.npu(), renorm=renorm, output_softmax=wanted
        )
        softmax = x.double().softmax(2)
        assert_close(
            y, x.double().gather(2, chosen).softmax(2) if renorm else softmax.gather(2, chosen)
        )
        assert experts.tolist() == chosen.masked_fill(finished[..., None], 11).tolist()
        assert_close(shares, softmax if wanted and not renorm else torch.empty(0))


@pytest.mark.parametrize("summed", [1, 3])
def test_group_topk_zeroes_the_other_groups(summed):
    scores = torch.rand(7, 20).half()
    expected = torch.zeros_like(scores)
    for token, row in enumerate(scores.tolist()):
        kept = members_of_best_groups(row, 5, 2, summed)
        expected[token, kept] = scores[token, kept]
    actual = scores.npu()
    torch_npu._npu_group_topk(actual, k=2, group_num=5, n=summed)
    assert torch.equal(actual.cpu(), expected)


def test_fused_add_topk_div():
    x, bias = torch.randn(9, 64).half(), torch.randn(64).half()
    counts, table = torch.randint(1, 4, (64,)).int(), torch.randperm(192).view(64, 3).int()
    chosen = best_experts(x.double().sigmoid() + bias, 6, 8, 3, 2)
    weights = x.double().sigmoid().gather(1, chosen)

    def fused(**options):
        options |= {"group_num": 8, "group_topk": 3, "n": 2, "k": 6}
        return torch_npu.atb.npu_fused_add_topk_div(x.npu(), bias.npu(), **on_npu(options))

    y, experts = fused(is_norm=False)
    assert y.dtype == torch.float32
    assert_close(y, weights)
    assert experts.tolist() == chosen.tolist()

    y, replicas = fused(
        scale=2, mapping_num=counts, mapping_table=table, enable_expert_mapping=True
    )
    assert_close(y, 2 * weights / weights.sum(1, keepdim=True))
    in_use = torch.arange(3) < counts[chosen, None]
    assert ((table[chosen] == replicas.cpu()[..., None]) & in_use).any(2).all()


def test_update_expert():
    use_chip("A3")
    update = torch_npu.npu_moe_update_expert
    table = torch.tensor([[1, 10, 0, 0], [2, 20, 21, 0], [3, 30, 31, 32]]).int().npu()
    ids = torch.tensor([[2, 1], [2, 0], [1, 2], [1, 2]]).npu()
    replicas, sent = update(ids, table, balance_mode=1)
    assert replicas.tolist() == [[30, 20], [31, 10], [20, 32], [21, 30]]
    assert sent.all()
    by_rank = [update(ids[:1], table, local_rank_id=i, world_size=5)[0].tolist() for i in range(5)]
    assert by_rank == [[[30, 20]], [[30, 20]], [[31, 20]], [[31, 21]], [[32, 21]]]

    pruning = {
        "expert_scales": torch.tensor([[3.0, 1], [7, 1], [1, 1], [1, 1]]),
        "pruning_threshold": torch.tensor([[0.6, 0.25]]),
        "active_mask": torch.tensor([True, True, True, False]),
    }
    _, sent = update(ids, table, balance_mode=1, **on_npu(pruning))
    assert sent.int().tolist() == [[1, 1], [1, 0], [0, 1], [0, 0]]
