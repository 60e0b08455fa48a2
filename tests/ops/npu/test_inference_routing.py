"""Sending tokens to their experts and back, for inference."""

import itertools

import pytest
import torch
import torch_npu
from support import FLOATS, on_npu, use_chip

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def routed(x, **options):
    """npu_moe_init_routing_v2's rows and scales, and each row's token."""
    use_chip("950")
    experts = torch.randint(4, (len(x), 2)).int()
    rows, _, _, scales = torch_npu.npu_moe_init_routing_v2(
        x.npu(), experts.npu(), expert_num=4, **on_npu(options)
    )
    return rows.cpu(), scales.cpu(), experts.flatten().argsort(stable=True) // 2


def nibbles(codes):
    return torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()


def test_init_routing_and_the_experts_totals():
    x, experts = torch.randn(6, 5), torch.randint(4, (6, 3)).int()
    numbers = torch.arange(18).view(3, 6).t().int()
    rows, places, ordered = torch_npu.npu_moe_init_routing(*on_npu([x, numbers, experts]), 4)
    order = experts.flatten().argsort(stable=True)
    assert torch.equal(rows.cpu(), x[order[:12] // 3])
    assert places.view(3, 6).t().flatten().tolist() == order.argsort().tolist()
    assert ordered.tolist() == sorted(experts.flatten().tolist())
    totals = torch_npu.npu_moe_compute_expert_tokens(ordered, 5)
    assert totals.tolist() == [(experts <= expert).sum() for expert in range(5)]


@pytest.mark.parametrize("pads", [0, 1])
def test_init_routing_quant(pads):
    x, smooth, experts = torch.randn(4, 16), torch.randn(3, 16), torch.tensor([[2], [0], [2], [2]])
    for mode, counts in [(0, None), (1, [1, 1, 4]), (2, [1, 0, 3])]:
        rows, places, totals, before, scales = torch_npu.npu_moe_init_routing_quant(
            x.npu(),
            experts.int().npu(),
            scale=smooth.npu(),
            expert_num=3,
            expert_capacity=2,
            drop_pad_mode=pads,
            expert_tokens_num_mode=mode,
            expert_tokens_before_capacity_flag=True,
        )
        assert places.tolist() == ([4, 0, 5, -1] if pads else [1, 0, 2, 3])
        given = [None if each is None else each.tolist() for each in (totals, before)]
        assert given == ([None, [1, 0, 3]] if pads else [counts, None])
    kept = places[:3].cpu().long()
    exact = (x.double() * smooth[experts[:, 0]])[:3]
    torch.testing.assert_close(scales.cpu()[kept], exact.abs().amax(1).float() / 127)
    error = rows.cpu().view(-1, 16)[kept] - exact / scales.cpu()[kept, None]
    assert error.abs().max() <= 0.5001


@pytest.mark.parametrize(
    ("modes", "block", "rounds_up", "least", "layout"),
    [
        ((2, 3), 32, True, 0, (10, 10)),
        ((16, 17), 32, True, 1e-4, (10, 10)),
        ((4, 5), 128, True, 0, (10, 3)),
        ((14, 15), 128, True, 1e-4, (10, 3)),
        ((11, 12), 128, False, 0, (10, 2, 2)),
    ],
)
def test_float8_blocks(modes, block, rounds_up, least, layout):
    x = (torch.randn(5, 270) * torch.tensor([[1e-6], [1], [1], [30], [1e4]])).bfloat16()
    for mode, dtype in zip(modes, (E5M2, E4M3), strict=True):
        rows, scales, tokens = routed(x, quant_mode=mode)
        assert (rows.dtype, scales.shape) == (dtype, layout)
        for i, part in enumerate(x[tokens].double().split(block, 1)):
            scale = part.abs().amax(1).clamp_min(least) / torch.finfo(dtype).max
            scale = (scale.log2().ceil().exp2() if rounds_up else scale).float()
            assert torch.equal(scales.flatten(1)[:, i].float(), scale)
            expected = (part.float() / scale[:, None]).to(dtype)
            assert torch.equal(rows.split(block, 1)[i].float(), expected.float())


def test_four_bit_rows():
    grid = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    grid = torch.cat([grid, -grid])
    x = grid[torch.arange(96) % 16] * torch.tensor([[0.25], [8]])
    rows, scales, tokens = routed(x, quant_mode=9)
    assert torch.equal(grid[nibbles(rows)], grid[torch.arange(96) % 16].expand(4, -1))
    assert scales.tolist() == [[[e, e], [e, 0]] for e in torch.tensor([125, 130])[tokens].tolist()]

    x, smooth = torch.randn(3, 10), torch.randn(1, 10)
    rows, scales, tokens = routed(x, quant_mode=13, scale=smooth, x_dtype=torch_npu.int4)
    exact = (x.double() * smooth)[tokens]
    torch.testing.assert_close(scales, exact.abs().amax(1).float() / 7)
    assert torch.equal((nibbles(rows) ^ 8) - 8, (exact / scales[:, None]).round().long())


def test_hifloat8_rows():
    x = torch.tensor([[1.0, -2, 0.5, 4], [8, 0, -1, 2]])
    factors = {6: 1, 7: 4, 8: 32768 / x.abs().amax(1, keepdim=True)}
    for mode, factor in factors.items():
        rows, _, tokens = routed(
            x, quant_mode=mode, scale=torch.tensor([4.0]) if mode == 7 else None
        )
        values = torch_npu.npu_dtype_cast(rows.npu(), torch.float32, torch_npu.hifloat8)
        assert torch.equal(values.cpu(), (x * factor)[tokens])


def test_quantised_tokens_keep_their_scales():
    x, scale = torch.randint(256, (3, 40)).byte(), torch.randint(255, (3, 2, 2)).byte()
    rows, scales, tokens = routed(x, scale=scale, x_dtype=torch_npu.float4_e2m1fn_x2)
    assert torch.equal(rows, x[tokens])
    assert torch.equal(scales, scale[tokens])


def test_re_routing():
    use_chip("950")
    x, scales, counts = (
        torch.randn(8, 3).half(),
        torch.randn(8),
        torch.tensor([[1, 2, 0], [2, 1, 2]]),
    )
    order = [0, 3, 4, 1, 2, 5, 6, 7]
    rows, moved, sources, each = torch_npu.npu_moe_re_routing(
        x.npu(), counts.npu(), per_token_scales=scales.npu()
    )
    assert torch.equal(rows.cpu(), x[order])
    assert torch.equal(moved.cpu(), scales[order])
    assert (sources.tolist(), each.tolist()) == (order, [3, 3, 2])
    counts = torch.tensor([[0, 2], [3, 3]]).npu()
    *_, places, totals = torch_npu.npu_moe_re_routing(
        x.npu(), counts, expert_token_num_type=0, idx_type=1
    )
    assert (places.tolist(), totals.tolist()) == ([3, 4, 0, 1, 2, 5, 6, 7], [3, 8])
    with pytest.raises(RuntimeError, match="must add up to the 8 tokens, but adds up to 12"):
        torch_npu.npu_moe_re_routing(x.npu(), counts + 1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_finalize_routing(dtype):
    rows, skip1, skip2, bias, scales = (
        torch.randn(shape).to(dtype) for shape in [(12, 21), (5, 21), (5, 21), (4, 21), (5, 2)]
    )
    places, experts = torch.randint(-1, 12, (5, 2)).int(), torch.randint(4, (5, 2)).int()
    copies = rows.double()[places] * (places >= 0)[..., None]
    for mode, full in itertools.product(range(4), (False, True)):
        extras = [skip1, skip2, bias, scales] if full else [None] * 4
        flat = (places if mode >= 2 else places.t()).flatten()
        arguments = [rows.view(4, 3, 21) if mode % 2 else rows, *extras, flat, experts, mode]
        actual = torch_npu.npu_moe_finalize_routing(*on_npu(arguments), k=1 if full else 2)
        expected = copies.sum(1)
        if full:
            expected = ((copies + bias[experts]) * scales[..., None]).sum(1) + skip1 + skip2
        torch.testing.assert_close(actual.cpu(), expected.to(dtype))


def test_the_second_forms_of_the_permutations_gradients():
    rows, grad, probs = (torch.randn(shape) for shape in [(6, 4), (3, 4), (3, 2)])
    places = torch.randperm(6).int()
    leaf = rows.npu().requires_grad_()
    tokens, saved = torch_npu._npu_moe_token_unpermute(leaf, places.npu(), probs.npu())
    tokens.backward(grad.npu())
    assert torch.equal(saved.cpu(), rows)
    of_rows, of_probs = torch_npu.npu_moe_token_unpermute_grad_v2(
        *on_npu([grad, places]), 6, torch.float32, probs.npu(), permuted_tokens=saved
    )
    assert torch.equal(of_rows, leaf.grad)
    torch.testing.assert_close(of_rows.cpu()[places], (grad[:, None] * probs[..., None]).view(6, 4))
    torch.testing.assert_close(of_probs.cpu(), (rows[places].view(3, 2, 4) * grad[:, None]).sum(2))
    sums = torch_npu.npu_moe_token_permute_grad_v2(rows.npu(), places.npu(), 3, torch.float32, 2)
    torch.testing.assert_close(sums.cpu(), rows[places].view(3, 2, 4).sum(1))
