"""The operators that the card's autograd calls for PyTorch's own, against stock autograd."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand

REDUCTIONS = ["none", "mean", "sum"]
NORMS = ["backward", "ortho", "forward"]


def by_autograd(function, *inputs):
    """A random gradient of the result, and then those of the inputs in double precision."""
    leaves = [exact(tensor).requires_grad_() for tensor in inputs]
    y = function(*leaves)
    dy = torch.randn(y.shape, dtype=torch.cfloat if y.is_complex() else torch.float)
    return dy.npu(), *torch.autograd.grad(y, leaves, exact(dy))


@pytest.mark.filterwarnings("ignore:reduction. 'mean'")
@pytest.mark.parametrize("reduction", range(3))
@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div(reduction, log_target):
    x, target = rand(4, 5), rand(5).abs()
    options = {"reduction": REDUCTIONS[reduction], "log_target": log_target}
    dy, dx, dtarget = by_autograd(lambda *t: F.kl_div(*t, **options), x, target)
    arguments = [dy, x, target, reduction]
    assert_close(torch_npu.kl_div_backward(*arguments, log_target=log_target), dx)
    assert_close(torch_npu.kl_div_target_backward(*arguments, log_target=log_target), dtarget)


@pytest.mark.parametrize("reduction", range(3))
def test_l1_loss(reduction):
    x, target = rand(4, 5), rand(4, 5)
    target[0] = x[0]
    dy, dx, _ = by_autograd(lambda *t: F.l1_loss(*t, reduction=REDUCTIONS[reduction]), x, target)
    assert_close(torch_npu.l1_loss_backward(dy, x, target, reduction), dx)


@pytest.mark.parametrize("reduction", range(3))
@pytest.mark.parametrize("weighted", [False, True])
def test_binary_cross_entropy_with_logits(reduction, weighted):
    x, target = rand(4, 5), rand(4, 5).sigmoid()
    weights = [rand(4, 1).abs(), rand(5).abs()] if weighted else [None, None]
    options = {"pos_weight": exact(weights[1]), "reduction": REDUCTIONS[reduction]}
    loss = F.binary_cross_entropy_with_logits
    dy, dx = by_autograd(lambda z: loss(z, exact(target), exact(weights[0]), **options), x)
    backward = torch_npu.npu_binary_cross_entropy_with_logits_backward
    assert_close(backward(dy, x, target, *weights, reduction), dx)


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("right", [(4,), (4, 5), (6, 4, 5)])
def test_matmul_double_backward(left, right):
    a, b, da, db = rand(*left), rand(*right), rand(*left), rand(*right)
    g = torch.randn_like(a @ b)
    leaves = [exact(tensor).requires_grad_() for tensor in (g, a, b)]
    first = torch.autograd.grad(leaves[1] @ leaves[2], leaves[1:], leaves[0], create_graph=True)
    expected = torch.autograd.grad(first, leaves, [exact(da), exact(db)])
    results = torch_npu.matmul_double_backward(da, db, g, a, b, [True] * 3)
    for result, value in zip(results, expected, strict=True):
        assert_close(result, value)
    dg, *others = torch_npu.matmul_double_backward(None, db, g, a, b, [True, False, True])
    assert_close(dg, exact(a) @ exact(db))
    assert others == [None, None]


@pytest.mark.parametrize("norm", range(3))
@pytest.mark.parametrize("dims", [[1], [0, -1], [2, 0]])
def test_real_fourier_transforms(norm, dims):
    x = rand(4, 6, 7)
    for onesided, transform in [(True, torch.fft.rfftn), (False, torch.fft.fftn)]:
        dy, dx = by_autograd(lambda t, f=transform: f(t, dim=dims, norm=NORMS[norm]), x)
        assert_close(torch_npu.fft_r2c_backward(dy, dims, norm, onesided, x.size(dims[-1])), dx)
    sizes = [x.size(dim) for dim in dims]
    dy, dspectrum = by_autograd(
        lambda t: torch.fft.irfftn(t, sizes, dims, NORMS[2 - norm]),
        torch.fft.rfftn(x.cpu(), dim=dims),
    )
    assert_close(torch_npu.fft_c2r_backward(dy, dims, norm), dspectrum)


@pytest.mark.filterwarnings("ignore:A window was not provided")
@pytest.mark.parametrize(
    ("shape", "dtype", "window", "onesided", "in_pairs"),
    [
        ((30,), torch.float, None, None, False),
        ((2, 30), torch.float, torch.float, True, True),
        ((2, 30), torch.float, torch.float, False, False),
        ((2, 30), torch.float, torch.cfloat, None, False),
        ((30,), torch.cfloat, torch.cfloat, None, True),
    ],
)
def test_stft(shape, dtype, window, onesided, in_pairs):
    x, window = torch.randn(shape, dtype=dtype).npu(), window and torch.randn(5, dtype=window).npu()
    options = {"normalized": in_pairs, "onesided": onesided}
    dy, dx = by_autograd(
        lambda t: torch.stft(t, 8, 3, 5, exact(window), False, return_complex=True, **options), x
    )
    dy = torch.view_as_real(dy) if in_pairs else dy
    result = torch_npu.stft_backward(dy, x, 8, 3, 5, window, return_complex=not in_pairs, **options)
    assert_close(result, dx)


@pytest.mark.parametrize("dim", [None, 0, -1])
def test_repeat_interleave(dim):
    x = rand(3, 4)
    for repeats in (0, 3):
        dy, dx = by_autograd(lambda t, n=repeats: t.repeat_interleave(n, dim), x)
        assert_close(torch_npu.repeat_interleave_backward_int(dy, x, repeats, dim), dx)
    for repeats in (torch.tensor(2), torch.arange(x.numel() if dim is None else x.size(dim))):
        dy, dx = by_autograd(lambda t, n=repeats: t.repeat_interleave(n, dim), x)
        assert_close(torch_npu.repeat_interleave_backward_tensor(dy, x, repeats.npu(), dim), dx)


def test_gather():
    x, index = rand(3, 4), torch.randint(4, (2, 6))
    dy, dx = by_autograd(lambda t: t.gather(-1, index), x)
    assert_close(torch_npu.npu_gather_backward(dy, x.shape, -1, index.npu(), False), dx)


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize(("shape", "dim"), [((3, 4, 5), -2), ((3,), 0), ((), 0)])
def test_extrema(name, keepdim, shape, dim):
    x, stock = rand(*shape), getattr(torch, name)
    dy, dx = by_autograd(lambda t: stock(t, dim, keepdim)[0], x)
    indices = stock(x, dim, keepdim)[1].int()
    assert_close(getattr(torch_npu, f"npu_{name}_backward")(dy, dim, indices, shape, keepdim), dx)


@pytest.mark.parametrize("first", [False, True])
def test_confusion_transpose(first):
    x, perm, shape = rand(2, 3, 20), [1, 2, 0], [4, 5, 6]
    dy, dx = by_autograd(
        lambda t: t.permute(perm).reshape(shape) if first else t.reshape(shape).permute(perm), x
    )
    assert_close(torch_npu.npu_confusion_transpose_backward(dy, perm, x.shape, not first), dx)
