"""Softmax, cross entropy and argmax, beside PyTorch's CPU kernels and float64."""

import functools

import pytest
import torch
import torch.nn.functional as F
from ops.aten.cpu_peer import FLOATS, assert_as_accurate, assert_like_the_cpu, with_special_values

aten = torch.ops.aten

BACKWARD = {
    torch.softmax: torch._softmax_backward_data,
    torch.log_softmax: torch._log_softmax_backward_data,
}
AXES = [((700, 10), -1), ((40, 197), -1), ((16, 9001), 1), ((3, 21, 300), 1), ((300, 40), 0)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("softmax", BACKWARD)
@pytest.mark.parametrize(("shape", "dim"), AXES)
def test_softmax_is_as_accurate_as_the_cpus(softmax, shape, dim, dtype):
    x, g = 2 * torch.randn(2, *shape, dtype=dtype)
    assert_as_accurate(lambda x: softmax(x, dim), x)
    assert_as_accurate(lambda g, y: BACKWARD[softmax](g, y, dim, y.dtype), g, softmax(x, dim))


@pytest.mark.parametrize("softmax", BACKWARD)
@pytest.mark.parametrize("dim", [0, -1, 2, -4])
def test_softmax_of_special_values_views_and_odd_shapes(softmax, dim):
    def both_ways(x, g):
        y = softmax(x.transpose(0, -1), dim)
        return y, BACKWARD[softmax](g.transpose(0, -1), y, dim, y.dtype)

    for shape in [(9, 5, 11), (7,), (), (0, 3), (3, 0)]:
        x, g = torch.randn(2, *shape)
        assert_like_the_cpu(both_ways, with_special_values(x), with_special_values(g, 0.01))


def test_a_probability_may_be_subnormal(isa):
    x = torch.tensor([0.0, -95.0, -110.0])
    assert_like_the_cpu(lambda x: x.softmax(0).log(), x, atol=1e-3, rtol=0)


def loss_and_gradient(x, target, weight=None, **options):
    x = x.detach().requires_grad_()
    loss = F.nll_loss(x, target, weight, **options)
    g = torch.arange(1.0, loss.numel() + 1).view(loss.shape).to(loss)
    return loss, *torch.autograd.grad(loss, x, g)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [(5,), (90, 5), (3, 5, 7), (2, 5, 3, 4), (0, 5)])
def test_the_loss_rounds_once(shape, reduction, dtype):
    x = torch.randn(shape, dtype=dtype)
    target = torch.randint(5, shape[:1] + shape[2:] if len(shape) > 1 else ())
    for weight in ([], [torch.rand(10, dtype=dtype)[::2]]):
        for ignored in (-100, 2):
            call = functools.partial(loss_and_gradient, reduction=reduction, ignore_index=ignored)
            results = call(x.npu(), target.npu(), *(w.npu() for w in weight))
            expected = call(x.double(), target, *(w.double() for w in weight))
            # The gradient divides by a total weight that has been rounded.
            for result, value, roundings in zip(results, expected, (1, 3), strict=True):
                assert result.dtype == dtype
                rtol = roundings * torch.finfo(dtype).eps / 2 + 1e-7
                torch.testing.assert_close(
                    result.cpu().double(), value, rtol=rtol, atol=1e-7, equal_nan=True
                )


@pytest.mark.parametrize(
    "target",
    [[0, 3], [-1, 0], [-100, -100], [-100, 1], [0], [[0], [1]], [0.0, 1.0]],
    ids=str,
)
def test_the_loss_treats_odd_targets_as_the_cpu_does(target):
    x = torch.tensor([[1.0, torch.nan, -torch.inf], [2.0, -torch.inf, 3.0]])
    assert_like_the_cpu(loss_and_gradient, x, torch.tensor(target))


def test_the_loss_checks_its_weight():
    x, target = torch.randn(2, 3), torch.tensor([0, 1])
    assert_like_the_cpu(loss_and_gradient, x, target, torch.ones(2))


def test_the_out_form_of_the_loss_sums_in_full_precision():
    x, target = torch.full((3000, 2), -1.0).bfloat16().npu(), torch.zeros(3000).long().npu()
    output, total = x.new_empty(0), x.new_empty(0)
    aten.nll_loss_forward.output(x, target, None, 2, -100, output=output, total_weight=total)
    assert output.shape == total.shape == ()
    assert output.item() == total.item() == torch.tensor(3000).bfloat16().item()


def test_cross_entropy_over_a_vocabulary():
    def gradient(x, target):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(F.cross_entropy(x, target), x)[0]

    assert_as_accurate(gradient, torch.randn(64, 5003), torch.randint(5003, (64,)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("find", [torch.argmax, torch.argmin])
def test_the_first_extreme_wins_and_nan_beats_all(find, dtype, isa):
    for shape, dim in [*AXES, ((3, 1), 1), ((5, 700), None), ((), None), ((2, 0), 0), ((2,), 1)]:
        ties = torch.randint(-9, -1, shape).to(dtype)
        for x in (ties, ties * torch.inf, with_special_values(ties, 0.002), torch.randn_like(ties)):
            assert_like_the_cpu(functools.partial(find, dim=dim, keepdim=dim == 1), x)
