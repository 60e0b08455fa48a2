"""Dispatch and combine across ranks, against a layer that one rank computes in float64."""

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from support import capture, on_npu, use_chip

TOKENS, WIDTH, K = 5, 1024, 3
dispatch = torch_npu.npu_moe_distribute_dispatch_v2
combine = torch_npu.npu_moe_distribute_combine_v2


def name_of(group):
    return group._get_backend(torch.device("npu")).get_hccl_comm_name(group.rank())


def placed(experts, group=None):
    group = group or dist.group.WORLD
    names = {"group_ep": name_of(group), "ep_world_size": group.size(), "ep_rank_id": group.rank()}
    return names | {"moe_expert_num": experts}


def drawn(size, ids, dtype=torch.bfloat16):
    """Every rank's tokens, their choices among `ids` experts and their weights."""
    choices = torch.rand(size, TOKENS, ids).argsort(2)[..., :K].int()
    return torch.randn(size, TOKENS, WIDTH).to(dtype), choices, torch.rand(size, TOKENS, K)


def arrivals(choices, experts):
    """The rank, token and choice of each row that comes to these experts."""
    return torch.cat([(choices == expert).nonzero() for expert in experts]).t()


def apply_experts(rows, counts, factors):
    """Each expert multiplies by a power of two, which is exact."""
    each = torch.tensor(factors).repeat_interleave(counts.cpu()).to(rows.dtype)
    rows[: len(each)] *= each[:, None].npu()
    return rows


def assert_close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.to(actual.dtype))


def there_and_back(rank, size, send, bring):
    x, choices, weights = drawn(size, 3 * size)
    active = torch.arange(TOKENS) < TOKENS - 1
    choices[:, -1] = -1
    own = on_npu(
        {"expert_ids": choices[rank], "expert_scales": weights[rank], "x_active_mask": active}
    )
    own |= placed(3 * size)
    rows, _, places, counts, ends, _, scales = send(x[rank].npu(), **own)

    local = range(3 * rank, 3 * rank + 3)
    ranks, tokens, columns = arrivals(choices, local)
    assert rows.shape == (size * TOKENS * K, WIDTH)
    assert torch.equal(rows[: len(ranks)].cpu(), x[ranks, tokens])
    assert not rows[len(ranks) :].any()
    assert torch.equal(scales[: len(ranks)].cpu(), weights[ranks, tokens, columns])
    runs = torch.stack([(choices == expert).sum((1, 2)) for expert in local])
    assert counts.tolist() == runs.sum(1).tolist()
    assert ends.tolist() == runs.flatten().cumsum(0).tolist()

    rows = apply_experts(rows, counts, [2.0**expert for expert in local])
    ids, shares = own.pop("expert_ids"), own.pop("expert_scales")
    factors = (weights[rank].double() * 2.0 ** choices[rank]).sum(1) * active
    assert_close(bring(rows, ids, places, ends, shares, **own), x[rank] * factors[:, None])


def uneven_batches(rank, size):
    x, choices, weights = (each[rank, : 2 + 3 * rank].npu() for each in drawn(size, 4))
    with pytest.raises(RuntimeError, match="different numbers of tokens need one global_bs"):
        dispatch(x, choices, **placed(4))
    options = placed(4) | {"global_bs": size * TOKENS}
    rows, _, places, totals, ends, *_ = dispatch(x, choices, expert_token_nums_type=0, **options)
    assert totals.tolist() == ends[1::2].tolist()
    y = combine(rows, choices, places, ends, weights, **options)
    assert_close(y, x.cpu() * weights.cpu().double().sum(1, keepdim=True))


def quantised(rank, size):
    (x, choices, _), smooth = drawn(size, 4), torch.rand(4, WIDTH) * 20
    ranks, tokens, columns = arrivals(choices, [2 * rank, 2 * rank + 1])
    exact = x[ranks, tokens].double() * smooth[choices[ranks, tokens, columns]]

    def sent(x, **options):
        results = dispatch(x[rank].npu(), choices[rank].npu(), **placed(4), **on_npu(options))
        return (each.cpu()[: len(ranks)] for each in results[:2])

    rows, _ = sent(x, scales=smooth, quant_mode=1)
    assert (rows - exact.clamp(-128, 127)).abs().max() <= 0.5001
    rows, scales = sent(x, scales=smooth, quant_mode=2)
    assert_close(scales, exact.abs().amax(1) / 127)
    assert (rows - exact / scales[:, None]).abs().max() <= 0.5001
    packed, given = x.view(torch.int32), torch.rand(size, TOKENS)
    rows, scales = sent(packed, scales=given[rank])
    assert torch.equal(rows, packed[ranks, tokens])
    assert torch.equal(scales, given[ranks, tokens])

    use_chip("950")
    for mode, block in [(3, 128), (4, 32)]:
        rows, scales = sent(x, quant_mode=mode, y_dtype=torch.float8_e4m3fn)
        blocks = x[ranks, tokens].float().unflatten(1, (-1, block))
        most = blocks.abs().amax(2)
        wanted = most / 448 if mode == 3 else (most.log2().floor() - 8).exp2()
        assert torch.equal(
            scales if mode == 3 else (scales.view(torch.uint8) - 127.0).exp2(), wanted
        )
        codes = (blocks / wanted[..., None]).clamp(-448, 448).to(rows.dtype)
        assert torch.equal(rows.float(), codes.flatten(1).float())


def experts_without_weights_and_the_norm(rank, size):
    use_chip("A3")
    x, choices, weights = (each[rank] for each in drawn(size, 6))
    mask = (torch.rand(TOKENS, K) < 0.7).index_fill(1, torch.tensor(0), True)
    alpha, beta, v = torch.randn(3, 2, WIDTH).bfloat16()
    shared, residual = torch.randn(2, TOKENS, 1, WIDTH).bfloat16()
    options = placed(2) | {"zero_expert_num": 1, "copy_expert_num": 1, "const_expert_num": 2}
    options["x_active_mask"] = mask.npu()
    rows, _, places, _, ends, *_ = dispatch(x.npu(), choices.npu(), **options)
    options |= on_npu({"ori_x": x, "shared_expert_x": shared, "const_expert_v": v})
    options |= on_npu({"const_expert_alpha_1": alpha, "const_expert_alpha_2": beta})
    arguments = (2 * rows, choices.npu(), places, ends, weights.npu())

    exact = x.double()
    constants = [exact * alpha[i] + beta[i].double() * v[i] for i in range(2)]
    outputs = torch.stack([2 * exact, 2 * exact, 0 * exact, exact, *constants], 1)
    chosen = outputs[torch.arange(TOKENS)[:, None], choices]
    expected = (chosen * (weights * mask)[..., None]).sum(1, keepdim=True) + shared
    assert_close(combine(*arguments, **options), expected[:, 0])

    y, rstd, total = torch_npu.npu_moe_distribute_combine_add_rms_norm(
        *arguments, residual.npu(), v[0].npu(), norm_eps=0.5, **options
    )
    assert_close(total, expected + residual)
    assert_close(rstd, ((expected + residual).square().mean(2, keepdim=True) + 0.5).rsqrt())
    assert_close(y, torch.rms_norm(expected + residual, [WIDTH], v[0].double(), 0.5))


def in_a_graph(rank, size):
    x, choices, weights = (each[rank].npu() for each in drawn(size, 4))

    def layer():
        rows, _, places, _, ends, *_ = dispatch(x, choices, **placed(4))
        rows = torch_npu._npu_distribute_barrier(rows, name_of(dist.group.WORLD), size)
        return combine(rows, choices, places, ends, weights, **placed(4))

    graph, y = capture(layer)
    choices.copy_(3 - choices)
    graph.replay()
    assert_close(y, x.cpu() * weights.cpu().double().sum(1, keepdim=True))


@on_ranks(2)
def test_two_ranks(rank, size):
    there_and_back(rank, size, dispatch, combine)
    there_and_back(
        rank, size, torch_npu.npu_moe_distribute_dispatch, torch_npu.npu_moe_distribute_combine
    )
    uneven_batches(rank, size)
    quantised(rank, size)
    experts_without_weights_and_the_norm(rank, size)
    in_a_graph(rank, size)


@on_ranks(4)
def test_shared_experts_and_tensor_parallelism(rank, size):
    use_chip("A3")
    x, choices, weights = drawn(size, 4, torch.float16)
    own = choices[rank].npu(), weights[rank].npu()
    routed = (weights[rank].double() * 2.0 ** choices[rank]).sum(1, keepdim=True)

    def layer(factors, **options):
        rows, _, places, counts, ends, *_ = dispatch(x[rank].npu(), own[0], **options)
        return combine(
            apply_experts(rows, counts, factors), own[0], places, ends, own[1], **options
        )

    # Two replicas of one shared expert, and then two shared experts.
    factors = [[16.0], [32.0], [1.0, 2.0], [4.0, 8.0]][rank]
    for count, shared in [(1, 16 * (1 + rank % 2)), (2, 48)]:
        y = layer(factors, shared_expert_num=count, shared_expert_rank_num=2, **placed(4))
        assert_close(y, x[rank] * (routed + shared))

    # Ranks 0 and 1 each hold half of the first two experts, and ranks 2 and 3 of the others.
    ep = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
    tp = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    halves = [2.0 ** (rank // 2 * 2 + i - 1) for i in range(2)]
    y = layer(halves, group_tp=name_of(tp), tp_world_size=2, tp_rank_id=tp.rank(), **placed(4, ep))
    assert_close(y, x[rank] * routed)
