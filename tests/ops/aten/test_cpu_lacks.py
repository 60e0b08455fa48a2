"""The ATen operators that have no CPU kernel, against autograd in float64."""

import pytest
import torch
import torch.nn.functional as F
from support import FLOATS, use_chip

aten = torch.ops.aten
EPS = 1e-3


def assert_near(actual, expected, dtype=torch.float32):
    assert actual.device.type == "npu"
    torch.testing.assert_close(actual.cpu(), expected.detach().to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(7, 3), (7, 3, 4, 5)])
def test_ranks_together_make_one_batch_norm(shape, dtype):
    x, grad = (torch.randn(shape).add(1).to(dtype) for _ in range(2))
    parameters = [torch.randn(3), torch.randn(3)]
    exact = [t.double().requires_grad_() for t in (x, *parameters)]
    exact_running = [torch.zeros(3).double(), torch.ones(3).double()]
    y = F.batch_norm(exact[0], *exact_running, *exact[1:], True, 0.1, EPS)
    y.backward(grad.double())

    xs, grads = x.npu().split([2, 5]), grad.npu().split([2, 5])
    weight, bias = (t.npu() for t in parameters)
    running = [torch.zeros(3).npu(), torch.ones(3).npu()]
    counts = torch.tensor([part.numel() // 3 for part in xs]).npu()
    each = map(torch.stack, zip(*(torch.batch_norm_stats(part, EPS) for part in xs), strict=True))
    stats = torch.batch_norm_gather_stats_with_counts(xs[0], *each, *running, 0.1, EPS, counts)
    ys = [torch.batch_norm_elemt(part, weight, bias, *stats, EPS) for part in xs]
    pairs = list(zip(grads, xs, strict=True))
    sums = [torch.batch_norm_backward_reduce(*p, *stats, weight, True, True, True) for p in pairs]
    totals = [a + b for a, b in zip(*sums, strict=True)]
    dxs = [torch.batch_norm_backward_elemt(*p, *stats, weight, *totals[:2], counts) for p in pairs]

    assert_near(torch.cat(ys), y, dtype)
    assert_near(torch.cat(dxs), exact[0].grad, dtype)
    expected = [exact[1].grad, exact[2].grad, *exact_running]
    for ours, theirs in zip(totals[2:] + running, expected, strict=True):
        # Sums of terms near 1, each of which carries the rounding of the mean and its own.
        error = 2 * torch.finfo(torch.float32).eps * x[:, 0].numel()
        torch.testing.assert_close(ours.cpu().double(), theirs, rtol=0, atol=error)


def test_a_rank_without_data_counts_for_nothing():
    mean = torch.tensor([[2.0], [torch.nan]]).npu()
    counts = torch.tensor([4.0, 0.0]).npu()
    stats = torch.batch_norm_gather_stats_with_counts(mean, mean, mean, None, None, 0.1, 0, counts)
    assert [it.item() for it in stats] == [2, 2]


def test_batch_norm_steps_take_options_and_check_shapes():
    x, one = torch.full((2, 3), 3.0).npu(), torch.ones(3).npu()
    unasked = torch.batch_norm_backward_reduce(x, x, one, one, None, False, False, True)
    assert unasked[:3] == (None, None, None)
    assert torch.batch_norm_elemt(x, None, None, one, one, EPS, out=x).unique().tolist() == [2]
    with pytest.raises(RuntimeError, match="mean must have 3 elements"):
        torch.batch_norm_elemt(x, None, None, one[:2], one, EPS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_the_steps_of_a_float16_batch_norm_give_the_means_dtype(dtype):
    x = torch.tensor([[1.0], [5.0]]).half().npu()
    mean, invstd = (torch.tensor([[value]], dtype=dtype).npu() for value in (3, 0.5))
    count = torch.tensor([2.0]).npu()
    stats = torch.batch_norm_gather_stats_with_counts(x, mean, invstd, None, None, 0.1, 0, count)
    sums = torch.batch_norm_backward_reduce(x, x, *stats, x[0], True, True, True)
    for actual, expected in zip([*stats, *sums], [3, 0.5, 6, 8, 4, 6], strict=True):
        assert_near(actual, torch.tensor([expected]), dtype)


def cell_inputs(gates):
    """Both gate tensors, the state and both biases, in float64 and on the npu."""
    shapes = [(2, 3 * gates)] * 2 + [(2, 3)] + [(3 * gates,)] * 2
    inputs = [torch.randn(shape) for shape in shapes]
    return [x.double().requires_grad_() for x in inputs], [x.npu() for x in inputs]


def test_fused_lstm_cell():
    exact, ours = cell_inputs(4)
    i, f, g, o = (exact[0] + exact[1] + exact[3] + exact[4]).chunk(4, 1)
    cy = f.sigmoid() * exact[2] + i.sigmoid() * g.tanh()
    hy = o.sigmoid() * cy.tanh()
    grads = [torch.randn(2, 3), torch.randn(2, 3)]
    torch.autograd.backward([hy, cy], [grad.double() for grad in grads])

    *states, workspace = aten._thnn_fused_lstm_cell(*ours)
    with torch.no_grad():
        gradients = aten._thnn_fused_lstm_cell_backward(
            *(grad.npu() for grad in grads), ours[2], states[1], workspace, True
        )
    for actual, expected in zip(
        [*states, *gradients], [hy, cy, *(x.grad for x in exact)], strict=True
    ):
        assert_near(actual, expected)


def test_fused_gru_cell():
    exact, ours = cell_inputs(3)
    seen, hidden = (exact[0] + exact[3]).chunk(3, 1), (exact[1] + exact[4]).chunk(3, 1)
    reset, update = (seen[0] + hidden[0]).sigmoid(), (seen[1] + hidden[1]).sigmoid()
    hy = (1 - update) * (seen[2] + reset * hidden[2]).tanh() + update * exact[2]
    grad = torch.randn(2, 3)
    hy.backward(grad.double())

    state, workspace = aten._thnn_fused_gru_cell(*ours)
    gradients = aten._thnn_fused_gru_cell_backward(grad.npu(), workspace, True)
    for actual, expected in zip([state, *gradients], [hy, *(x.grad for x in exact)], strict=True):
        assert_near(actual, expected)
    with pytest.raises(RuntimeError, match="workspace must be"):
        aten._thnn_fused_gru_cell_backward(grad.npu(), workspace[:, 1:], True)


def test_masked_scale_and_depthwise_convolution():
    x, weight = torch.randn(1, 2, 4, 4), torch.randn(4, 1, 3, 3)
    assert_near(torch._masked_scale(x.npu(), (x > 0).byte().npu(), 2), 2 * x.relu())
    actual = aten._conv_depthwise2d(x.npu(), weight.npu(), (3, 3), None, (1, 1), (1, 1), (1, 1))
    assert_near(actual, F.conv2d(x.double(), weight.double(), padding=1, groups=2))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint8])
@pytest.mark.parametrize("experts", [4, 60, 128])
def test_histc_counts_integers(dtype, experts):
    ids = torch.randint(experts + 1, (300,), dtype=dtype)
    expected = ids.bincount(minlength=experts)[:experts].to(dtype)
    out = torch.empty(0, dtype=dtype, device="npu")
    assert torch.histc(ids.npu(), experts, 0, experts - 1, out=out) is out
    for counts in (out, ids.npu().histc(experts, 0, experts - 1)):
        torch.testing.assert_close(counts.cpu(), expected)


def test_hardsigmoid_truncates_int32():
    x = torch.arange(-5, 6, dtype=torch.int32).npu()
    assert F.hardsigmoid(x).tolist() == [0] * 8 + [1] * 3
    assert F.hardsigmoid(x, inplace=True) is x
    assert (x.dtype, x.tolist()) == (torch.int32, [0] * 8 + [1] * 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_gradient_of_cross_entropy_with_logits_rounds_once(dtype):
    def gradient(x, target, weight):
        x = x.requires_grad_()
        F.binary_cross_entropy_with_logits(x, target, pos_weight=weight, reduction="sum").backward()
        return x.grad

    given = [t.to(dtype) for t in (torch.rand(64) * 8, torch.ones(64), torch.rand(64) * 9)]
    assert_near(gradient(*(t.npu() for t in given)), gradient(*(t.double() for t in given)), dtype)


def test_renorm_with_p_0_counts_elements():
    x = torch.tensor([[3.0, 0, -6], [0, 5, 0]]).npu()
    expected = torch.tensor([[1.5, 0, -3], [0, 5, 0]])
    for result in (
        x.renorm(0, 0, 1),
        torch.renorm(x, 0, -2, 1, out=x[:0].clone()),
        x.renorm_(0, 0, 1),
    ):
        torch.testing.assert_close(result.cpu(), expected)


def test_float4_is_padded_by_values_along_its_last_dimension():
    use_chip("950")
    packed = torch.randint(1, 256, (2, 3), dtype=torch.uint8)
    x = packed.view(torch.float4_e2m1fn_x2).npu()
    padded = F.pad(x, (2, 4, 1, 0))
    assert padded.dtype == x.dtype
    assert torch.equal(padded.cpu().view(torch.uint8), F.pad(packed, (1, 2, 1, 0)))
    with pytest.raises(RuntimeError, match="even amounts"):
        F.pad(x, (1, 1))
