import pytest
import torch
import torch_npu
from hypothesis import given
from hypothesis import strategies as st
from support import FLOATS, on_npu, use_chip

permute = torch_npu.npu_moe_token_permute
unpermute = torch_npu.npu_moe_token_unpermute


def leaves(tensor):
    """The same values as leaves on the npu, and in float64 on the CPU."""
    return tensor.npu().requires_grad_(), tensor.double().requires_grad_()


def assert_close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.to(actual.dtype))


def routing(count=6, copies=2, experts=4):
    return torch.randint(experts, (count, copies)).npu()


@given(
    count=st.integers(0, 40),
    width=st.integers(0, 70),
    copies=st.integers(1, 4),
    kept=st.none() | st.integers(-50, 200),
    dtype=st.sampled_from(FLOATS),
    index_dtype=st.sampled_from([torch.int32, torch.int64]),
)
def test_permute(count, width, copies, kept, dtype, index_dtype):
    tokens, exact = leaves(torch.randn(width, count).to(dtype).t())
    indices = torch.randint(5, (count, copies), dtype=index_dtype)
    permuted, places = permute(tokens, indices.squeeze(1).npu(), kept)
    order = indices.flatten().argsort(stable=True)
    expected = exact[order[: kept or None] // copies]
    assert torch.equal(permuted.cpu(), expected.to(dtype))
    assert places.dtype == torch.int32
    assert torch.equal(places.cpu().long(), order.argsort())

    gradient = torch.randn_like(expected).to(dtype)
    permuted.backward(gradient.npu())
    expected.backward(gradient.double())
    assert_close(tokens.grad, exact.grad)
    explicit = torch_npu.npu_moe_token_permute_grad(tokens, gradient.npu(), indices.npu(), places)
    assert torch.equal(explicit, tokens.grad)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("probs_dtype", [None, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("count", "copies", "width"), [(9, 3, 37), (1, 1, 5), (700, 2, 128)])
def test_unpermute_with_dropped_and_repeated_rows(isa, dtype, probs_dtype, count, copies, width):
    rows, exact_rows = leaves(torch.randn(count, width).to(dtype))
    places = torch.randint(-1, count * copies, (count * copies,), dtype=torch.int32)
    present = (places >= 0) & (places < count)
    expected = exact_rows[places.clamp(0, count - 1)] * present[:, None]
    probs = None
    if probs_dtype:
        probs, exact_probs = leaves(torch.rand(count, copies).to(probs_dtype))
        expected = (expected.view(count, copies, width) * exact_probs[..., None]).sum(1)
    actual = unpermute(rows, places.npu(), probs)
    assert actual.dtype == dtype
    assert_close(actual, expected)

    gradient = torch.randn_like(expected).to(dtype)
    actual.backward(gradient.npu())
    expected.backward(gradient.double())
    assert_close(rows.grad, exact_rows.grad)
    if probs_dtype:
        assert_close(probs.grad, exact_probs.grad)


@pytest.mark.parametrize("kept", [0, 5, -3])
def test_unpermute_takes_what_permute_dropped(kept):
    x, indices = torch.randn(6, 8), routing()
    rows, places = permute(x.npu(), indices, kept)
    survivors = (places.cpu() < len(rows)).view(6, 2).sum(1, keepdim=True)
    assert_close(unpermute(rows, places, torch.ones(6, 2).npu()), x * survivors)


def test_unpermute_takes_what_init_routing_dropped_and_padded():
    x, experts = torch.randn(3, 8), torch.tensor([[3], [3], [3]])
    rows, places, _, _ = init_routing(x, experts, expert_num=4, expert_capacity=2, drop_pad_mode=1)
    assert places.tolist() == [6, 7, -1]
    assert_close(unpermute(rows.view(8, 8).npu(), places.npu()), x * torch.tensor([[1], [1], [0]]))


@pytest.mark.parametrize("width", [0, 8])
@pytest.mark.parametrize("index", [-5, -2, 6, 2**30, 2**32])
def test_a_place_that_cannot_be_right_is_bad_input(index, width):
    use_chip("A2", lenient=True)
    rows, x, probs = on_npu([torch.randn(4, width), torch.randn(3, width), torch.rand(3, 2)])
    places = torch.tensor([0, 5, index, 3, 2, 1]).npu()
    for call in [
        lambda: unpermute(rows, places),
        lambda: unpermute(rows, places, probs),
        lambda: torch_npu.npu_moe_token_unpermute_grad(rows, x, places, probs),
        lambda: torch_npu.npu_moe_token_permute_grad(x, rows, routing(3), places),
    ]:
        with pytest.raises(RuntimeError, match=f"sorted_indices .* to 5, but entry 2 is {index}"):
            call()


def test_an_expert_that_cannot_be_right_is_bad_input():
    use_chip("A2", lenient=True)
    x = torch.randn(2, 8)
    for expert in (-2, 5, 2**30):
        with pytest.raises(RuntimeError, match=f"expert_idx .* -1 to 4, but entry 1 is {expert}"):
            init_routing(x, torch.tensor([[0], [expert]]), expert_num=4)


def test_int8_tokens_and_negative_experts_are_sorted():
    tokens, indices = torch.arange(6, dtype=torch.int8).view(3, 2), torch.tensor([1, -1, 0])
    assert torch.equal(permute(tokens.npu(), indices.npu())[0].cpu(), tokens[indices.argsort()])


def test_gating_may_choose_no_expert():
    results = torch_npu.npu_moe_gating_top_k_softmax(torch.randn(3, 4).npu(), None, 0)
    assert [result.shape for result in results] == [(3, 0)] * 3


def test_finished_tokens_go_to_no_expert():
    x, finished = torch.randn(3, 4), torch.tensor([False, True, False])
    _, experts, _ = torch_npu.npu_moe_gating_top_k_softmax(x.npu(), finished.npu(), 1)
    _, places, totals, _ = init_routing(x, experts, expert_num=4)
    assert (places[1], totals[-1]) == (-1, 2)


def test_permute_has_a_second_derivative():
    (tokens, exact), indices = leaves(torch.randn(6, 8)), routing()
    order = indices.cpu().flatten().argsort(stable=True)[:9] // 2
    for x, rows in [(tokens, permute(tokens, indices, 9)[0]), (exact, exact[order])]:
        (gradient,) = torch.autograd.grad(rows.square().sum(), x, create_graph=True)
        gradient.square().sum().backward()
    assert_close(tokens.grad, exact.grad)


def test_a_second_derivative_raises():
    rows, probs = torch.randn(4, 3).npu().requires_grad_(), torch.rand(2, 2).npu()
    total = unpermute(rows, torch.arange(4).npu(), probs).square().sum()
    (gradient,) = torch.autograd.grad(total, rows, create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        gradient.sum().backward()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sizes", [(7, 16), (2, 5, 9), (0, 4)])
def test_gating(dtype, sizes):
    x = (torch.randn(sizes) * 2).round().to(dtype)  # Full of ties.
    finished = torch.rand(sizes[:-1]) < 0.3
    y, experts, rows = torch_npu.npu_moe_gating_top_k_softmax(x.npu(), finished.npu(), 3)
    shares, order = x.double().softmax(-1).sort(descending=True, stable=True)
    assert_close(y, shares[..., :3])
    assert (y.dtype, experts.dtype, rows.dtype) == (dtype, torch.int32, torch.int32)
    assert torch.equal(experts.cpu(), order[..., :3].masked_fill(finished[..., None], sizes[-1]))
    count = finished.numel()
    assert rows.view(count, 3).tolist() == [[j * count + r for j in range(3)] for r in range(count)]


def init_routing(x, experts, **options):
    results = torch_npu.npu_moe_init_routing_v2(x.npu(), experts.int().npu(), **on_npu(options))
    return [result.cpu() for result in results]


def active_order(experts, first, last):
    flat = experts.flatten().tolist()
    return sorted((i for i, e in enumerate(flat) if first <= e < last), key=flat.__getitem__)


@given(
    span=st.sampled_from([(0, 8), (2, 5), (7, 8)]),
    active_num=st.sampled_from([-1, 0, 5, 1000]),
    row_idx_type=st.integers(0, 1),
    count_type=st.integers(0, 2),
    dtype=st.sampled_from([*FLOATS, torch.int8]),
)
def test_init_routing(span, active_num, row_idx_type, count_type, dtype):
    x, experts = (torch.randn(11, 20) * 9).to(dtype), torch.randint(-1, 8, (11, 3))
    scale = torch.rand(11)
    expanded, places, counts, scales = init_routing(
        x,
        experts,
        scale=scale,
        active_num=active_num,
        expert_num=8,
        expert_tokens_num_type=count_type,
        expert_tokens_num_flag=True,
        active_expert_range=span,
        row_idx_type=row_idx_type,
    )
    order = active_order(experts, *span)
    assert len(expanded) == len(scales) == (5 if active_num == 5 else 33)
    tokens = [copy // 3 for copy in order[: len(expanded)]]
    assert torch.equal(expanded[: len(tokens)], x[tokens])
    assert torch.equal(scales[: len(tokens)], scale[tokens])
    if row_idx_type == 0:
        assert places.tolist() == [order.index(i) if i in order else -1 for i in range(33)]
    else:
        below = [i for i in range(33) if experts.flatten()[i] < span[0]]
        assert places.tolist() == order + active_order(experts, span[1], 8) + below
    sizes = [int((experts == expert).sum()) for expert in range(*span)]
    pairs = [[span[0] + i, size] for i, size in enumerate(sizes) if size]
    expected = torch.tensor(sizes).cumsum(0).tolist(), sizes, pairs + [[0, 0]] * (8 - len(pairs))
    assert counts.tolist() == expected[count_type]


@pytest.mark.parametrize("smoothing", [0, 1, 3])
def test_init_routing_quantises_each_row(smoothing):
    x, experts = torch.randn(9, 40).half(), torch.randint(6, (9, 2))
    smooth = torch.rand(smoothing, 40) + 0.5 if smoothing else None
    codes, _, _, scales = init_routing(
        x, experts, scale=smooth, expert_num=6, quant_mode=1, active_expert_range=[2, 5]
    )
    order = torch.tensor(active_order(experts, 2, 5))
    values = x[order // 2].float()
    if smoothing:
        values *= smooth.expand(3, -1)[experts.flatten()[order] - 2]
    expected = values.abs().amax(1) / 127
    assert torch.equal(scales[: len(order)], expected)
    assert torch.equal(codes[: len(order)], (values / expected[:, None]).round().to(torch.int8))


def test_init_routing_drops_and_pads_with_static_quantisation():
    x, experts = torch.randn(6, 8), torch.tensor([[0, 2], [0, 2], [0, 3], [2, 0], [2, 0], [0, 2]])
    scale, offset = torch.tensor([60.0]), torch.tensor([3.0])
    codes, places, counts, scales = init_routing(
        x,
        experts,
        scale=scale,
        offset=offset,
        expert_capacity=2,
        expert_num=4,
        drop_pad_mode=1,
        expert_tokens_num_type=1,
        expert_tokens_num_flag=True,
        quant_mode=0,
    )
    rows = (x * scale + offset).round().clamp(-128, 127).to(torch.int8)
    expected = torch.zeros(4, 2, 8, dtype=torch.int8)
    expected[0], expected[2], expected[3, 0] = rows[:2], rows[:2], rows[2]
    assert torch.equal(codes, expected)
    assert places.tolist() == [0, 4, 1, 5, -1, 6, *[-1] * 6]
    assert counts.tolist() == [6, 0, 5, 1]
    assert scales.shape == (8,)


def test_init_routing_on_310p_has_one_mode():
    use_chip("310P")
    x, experts = torch.randn(3, 4).half(), torch.tensor([[2], [0], [2]])
    expanded, _, totals, counts = init_routing(
        x, experts, expert_num=3, drop_pad_mode=1, expert_capacity=1, expert_tokens_num_type=1
    )
    assert torch.equal(expanded, x[[1, 0, 2]])
    assert (totals.tolist(), counts.tolist()) == ([1, 1, 3], [1, 0, 2])
    assert totals.dtype == counts.dtype == torch.int32
    with pytest.raises(RuntimeError, match="quant_mode -1"):
        init_routing(x, experts, expert_num=3, quant_mode=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: permute(x, routing(), padded_mode=True), "padded_mode must be False"),
        (lambda x: permute(x, routing(5)), r"a row for each of the 6 tokens, but has shape \[5, 2"),
        (lambda x: permute(x, routing(copies=513)), "size 1 of indices must be at most 512"),
        (lambda x: permute(x[None], routing()), "tokens must be 2-D"),
        (lambda x: permute(x, routing().cpu()), "same device"),
        (lambda x: unpermute(x, routing()), "sorted_indices must be 1-D"),
        (lambda x: unpermute(x, routing().flatten(), x), "an element for each of the 12"),
        (lambda x: torch_npu.npu_moe_gating_top_k_softmax(x, None, 9), "experts, 8, but got 9"),
        (lambda x: init_routing(x, routing()), "active_expert_range must be a rising pair"),
        (lambda x: init_routing(x, routing(), expert_num=10241), "at most 10240 experts"),
        (lambda x: init_routing(x, routing(), expert_num=4, quant_mode=0), "both scale and offset"),
        (lambda x: init_routing(x, routing(), expert_num=4, drop_pad_mode=1), "must be positive"),
        (lambda x: init_routing(x, routing(), expert_num=4, quant_mode=2), "support HiFloat8"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.randn(6, 8).npu())
