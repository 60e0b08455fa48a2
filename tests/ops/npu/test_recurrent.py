"""The recurrent operators and their gradients, against torch.nn's layers in float64."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

STEPS, BATCH, WIDTH, HIDDEN = 4, 3, 6, 5
LENGTHS = torch.tensor([4, 2, 1])
ACTIVE = torch.arange(STEPS)[:, None] < LENGTHS


def leaves(*shapes):
    """The same values on the npu, and in float64."""
    values = [torch.randn(shape) / 2 for shape in shapes]
    return [v.npu().requires_grad_() for v in values], [v.double().requires_grad_() for v in values]


def assert_same(actual, expected):
    assert_close([each.cpu() for each in actual], [each.float() for each in expected])


def assert_same_with_gradients(actual, expected, ours, theirs):
    assert_same(actual, expected)
    grads = [torch.randn(each.shape) for each in expected]
    assert_same(
        torch.autograd.grad(actual, ours, [grad.npu() for grad in grads]),
        torch.autograd.grad(expected, theirs, [grad.double() for grad in grads]),
    )


def stepped_lstm(x, weight, bias, h, c, active, reverse):
    h, c, steps = h[0], c[0], {}
    for t in sorted(range(STEPS), reverse=reverse):
        new = torch.lstm_cell(x[t], (h, c), weight[:WIDTH].T, weight[WIDTH:].T, bias, 0 * bias)
        h, c = (n.where(active[t, :, None], old) for n, old in zip(new, (h, c), strict=True))
        steps[t] = h * active[t, :, None], h, c
    return [torch.stack([steps[t][i] for t in range(STEPS)]) for i in range(3)]


def lstm_leaves():
    state = (1, BATCH, HIDDEN)
    return leaves((STEPS, BATCH, WIDTH), (WIDTH + HIDDEN, 4 * HIDDEN), 4 * HIDDEN, state, state)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("form", ["whole", "lengths", "mask"])
def test_lstm(form, reverse):
    ours, theirs = lstm_leaves()
    x, weight, bias, h, c = ours
    mask = ACTIVE[..., None].expand(-1, -1, HIDDEN).half() if form == "mask" else LENGTHS.int()
    rest = (
        weight,
        bias,
        mask.npu(),
        h,
        c,
        True,
        1,
        0.0,
        True,
        False,
        False,
        form != "whole",
        reverse,
    )
    actual = (
        torch_npu.npu_lstm_data(x, ACTIVE.sum(1), *rest)
        if form == "mask"
        else torch_npu.npu_lstm(x, *rest)
    )
    expected = stepped_lstm(*theirs, ACTIVE | (form == "whole"), reverse)
    assert_same_with_gradients(actual[:3], expected, ours, theirs)


@pytest.mark.parametrize("is_padded", [False, True])
def test_lstm_backward_operators(is_padded):
    ours, theirs = lstm_leaves()
    x, weight, bias, h, c = (each.detach() for each in ours)
    flags = True, 1, 0.0, True, False, False, is_padded, is_padded
    kept = torch_npu.npu_lstm(x, weight, bias, LENGTHS.int().npu(), h, c, *flags)
    grad = torch.randn(STEPS, BATCH, HIDDEN)
    grads = grad.npu(), None, grad.npu()
    if is_padded:
        actual = torch_npu.npu_lstm_data_backward(
            *grads, x, ACTIVE.sum(1), weight, bias, h, c, *kept, True
        )
    else:
        actual = torch_npu.npu_lstm_backward(*grads, x, weight, bias, h, c, *kept)
    y, _, cells = stepped_lstm(*theirs, ACTIVE | (not is_padded), is_padded)
    assert_same(actual, torch.autograd.grad(y + cells, theirs, grad.double()))


@pytest.mark.parametrize("biases", [0, 2])
def test_lstm_cell(biases):
    gates, state = 4 * HIDDEN, (BATCH, HIDDEN)
    ours, theirs = leaves(
        (BATCH, WIDTH), (WIDTH, gates), (HIDDEN, gates), state, state, *[gates] * biases
    )
    x, w_ih, w_hh, h, c, *bias = theirs
    new_h, new_c = torch.lstm_cell(x, (h, c), w_ih.T, w_hh.T, *bias)
    i, f, j, o = (x @ w_ih + h @ w_hh + sum(bias))[None].chunk(4, 2)
    actual = torch_npu.npu_lstm_cell(*ours)
    assert_same(actual[3:], [i.sigmoid(), j.tanh(), f.sigmoid(), o.sigmoid(), new_c.tanh()[None]])
    assert_same_with_gradients(actual[:3], [new_h[None], new_h, new_c], ours, theirs)


def test_gru():
    gates = 3 * HIDDEN
    ours, theirs = leaves(
        (STEPS, BATCH, WIDTH), (BATCH, HIDDEN), (WIDTH, gates), (HIDDEN, gates), gates, gates
    )
    x, h, w_ih, w_hh, b_ih, b_hh = theirs
    flags = True, 1, 0.0, True, False, False
    y, _ = torch.gru(x, h[None], [w_ih.T, w_hh.T, b_ih, b_hh], *flags)
    actual = torch_npu.npu_gru(*ours, torch.empty(0).npu(), *flags)
    own, hidden = (x[0] @ w_ih + b_ih).chunk(3, 1), (h @ w_hh + b_hh).chunk(3, 1)
    reset, update = ((own[i] + hidden[i]).sigmoid() for i in range(2))
    assert_same(
        [each[0] for each in actual[2:]],
        [update, reset, (own[2] + reset * hidden[2]).tanh(), hidden[2]],
    )
    assert_same_with_gradients(actual[:2], [y, y], ours, theirs)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    ("layers", "bias", "both_ways", "layout"),
    [(1, True, False, "time first"), (3, False, True, "batch first"), (2, True, True, "padded")],
)
def test_networks(kind, layers, bias, both_ways, layout):
    batch_first, is_lstm = layout == "batch first", kind is nn.LSTM
    model = kind(WIDTH, HIDDEN, layers, bias, batch_first, bidirectional=both_ways)
    params = [each.detach().npu().requires_grad_() for each in model.parameters()]
    params[0].requires_grad_(False)  # So that the others' places in the list matter.
    shape = (BATCH, STEPS, WIDTH) if batch_first else (STEPS, BATCH, WIDTH)
    ours, theirs = leaves(shape, *[(layers * (1 + both_ways), BATCH, HIDDEN)] * (1 + is_lstm))

    x = pack_padded_sequence(theirs[0], LENGTHS) if layout == "padded" else theirs[0]
    y, last = model.double()(x, theirs[1:] if is_lstm else theirs[1])
    expected = [
        pad_packed_sequence(y)[0] if layout == "padded" else y,
        *(last if is_lstm else [last]),
    ]
    actual = (torch_npu._lstm_npu if is_lstm else torch_npu._gru_npu)(
        ours[0].flatten(0, 1) if layout == "padded" else ours[0],
        ours[1:] if is_lstm else ours[1],
        params,
        *(bias, layers, 0.0, True, both_ways),
        batch_first=batch_first,
        batch_sizes=ACTIVE.sum(1) if layout == "padded" else None,
    )
    ours, theirs = ours + params[1:], theirs + list(model.parameters())[1:]
    assert_same_with_gradients(actual[: len(expected)], expected, ours, theirs)


def test_a_network_keeps_no_steps_without_train():
    model, x = nn.LSTM(WIDTH, HIDDEN).requires_grad_(False), torch.randn(STEPS, BATCH, WIDTH)
    params = [each.npu() for each in model.parameters()]
    results = torch_npu._lstm_npu(x.npu(), [], params, True, 1, 0.0, False, False)
    y, (h, c) = model.double()(x.double())
    assert [i for i, each in enumerate(results) if each is None] == [3, 4, 5, 6, 9]
    assert_same([each for each in results if each is not None], [y, h, c, h, c])


@pytest.mark.parametrize("kind", [0, 1])
def test_normalize_batch(kind):
    x, lengths = torch.randn(3, 4, 7), [7, 2, 5]
    steps = [
        F.pad(x[i, :, :n].double(), (0, 7 - n), value=torch.nan) for i, n in enumerate(lengths)
    ]
    steps, axes = torch.stack(steps), (1, 2) if kind else 2
    mean = steps.nanmean(axes, keepdim=True)
    variance = (steps - mean).square().nansum(axes, keepdim=True) / (
        steps.isfinite().sum(axes, keepdim=True) - 1
    )
    actual = torch_npu.npu_normalize_batch(x.npu(), torch.tensor(lengths).int().npu(), kind)
    assert_same([actual], [(x - mean) / (variance.sqrt() + 1e-5)])
