"""Dtypes that the card takes and PyTorch's CPU kernels do not."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

HALVES = [torch.float16, torch.bfloat16]
aten = torch.ops.aten


def classes(x, *shape, dtype=torch.int64):
    return (torch.arange(torch.Size(shape).numel()) % 3).view(shape).to(x.device, dtype)


def resized(mode, **options):
    return lambda x: F.interpolate(x, scale_factor=2.7, mode=mode, **options)


# Each is one kernel on the card, with the shapes of its inputs.
ROUNDED_ONCE = {
    "cdist": (torch.cdist, (30, 9), (40, 9)),
    "cdist p=1": (lambda a, b: torch.cdist(a, b, 1), (3, 9), (4, 9)),
    "pdist": (F.pdist, (5, 9)),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 3, 1), (1, 2, 5, 5, 5)),
    "adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, 2), (1, 2, 7, 7, 7)),
    "antialiased bilinear": (resized("bilinear", antialias=True), (1, 2, 5, 5)),
    "antialiased bicubic": (resized("bicubic", antialias=True), (1, 2, 5, 5)),
    "linear": (resized("linear"), (1, 2, 9)),
    "bilinear": (resized("bilinear"), (1, 2, 5, 5)),
    "bicubic": (resized("bicubic"), (1, 2, 5, 5)),
    "trilinear": (resized("trilinear"), (1, 2, 3, 3, 3)),
    "nearest": (resized("nearest"), (1, 2, 5, 5)),
    "grid_sample": (
        lambda x, g: F.grid_sample(x, g, align_corners=True),
        (1, 2, 5, 5),
        (1, 9, 9, 2),
    ),
    "grid_sample 3d": (
        lambda x, g: F.grid_sample(x, g, align_corners=True),
        (1, 2, 4, 4, 4),
        (1, 3, 3, 3, 3),
    ),
    "inverse": (torch.inverse, (4, 4)),
    "multi_margin_loss": (lambda x: F.multi_margin_loss(x, classes(x, 6)), (6, 9)),
    "multilabel_margin_loss": (lambda x: F.multilabel_margin_loss(x, classes(x, 6, 9)), (6, 9)),
    "nll_loss": (lambda x: F.nll_loss(x, classes(x, 999)), (999, 3)),
    "fold": (lambda x: F.fold(x, 6, 3), (1, 9, 16)),
    "slow_conv2d": (lambda x, w: aten.thnn_conv2d(x, w, (3, 3)), (2, 9, 6, 6), (4, 9, 3, 3)),
    "conv_tbc": (torch.conv_tbc, (9, 2, 8), (3, 8, 4), (4,)),
    "conv_transpose2d": (F.conv_transpose2d, (2, 9, 6, 6), (9, 4, 3, 3)),
    "conv3d": (F.conv3d, (2, 4, 5, 5, 5), (3, 4, 3, 3, 3)),
    "lstm_cell": (lambda x, h, w: torch.lstm_cell(x, (h, h), w, w)[0], (3, 4), (3, 4), (16, 4)),
}
FORWARD_ROUNDED_ONCE = {
    "_add_relu": (lambda x, y: aten._add_relu(x - 1, y, alpha=-0.5), (99,), (99,)),
    "prod": (lambda x: x.prod(1), (4, 6)),
    "prod to the same dtype": (lambda x: x.prod(dtype=x.dtype), (6,)),
    "prod into out": (lambda x: torch.prod(x, 1, out=x.new_empty(0)), (4, 6)),
    "with_logits": (F.binary_cross_entropy_with_logits, (99,), (99,)),
    "logsumexp": (lambda x: x.logsumexp(1), (9, 99)),
    "round": (lambda x: x.clone().round_(decimals=1), (99,)),
    "qr": (lambda x: torch.linalg.qr(x).R, (4, 4)),
    "foreach add": (lambda a, b: torch._foreach_add([a], [b], alpha=0.1)[0], (99,), (99,)),
    "foreach sub": (lambda a: torch._foreach_sub([a], 0.1)[0], (99,)),
    "foreach addcdiv": (lambda *x: torch._foreach_addcdiv(*zip(x), 0.1)[0], (99,), (99,), (99,)),
    "foreach addcmul": (lambda *x: torch._foreach_addcmul(*zip(x), 0.1)[0], (99,), (99,), (99,)),
    "foreach lerp": (lambda *x: torch._foreach_lerp(*zip(x), 0.1)[0], (99,), (99,)),
}


def assert_rounded_once(actual, exact, dtype):
    """Within half a unit in the last place, and float32's own error."""
    assert (actual.dtype, actual.device.type) == (dtype, "npu")
    torch.testing.assert_close(
        actual.cpu().float(),
        exact,
        rtol=torch.finfo(dtype).eps / 2,
        atol=1e-5 * exact.abs().max().item(),
    )


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ROUNDED_ONCE | FORWARD_ROUNDED_ONCE)
def test_half_precision_is_rounded_once(name, dtype):
    operation, *shapes = (ROUNDED_ONCE | FORWARD_ROUNDED_ONCE)[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    ours = [x.npu().requires_grad_(name in ROUNDED_ONCE) for x in inputs]
    wide = [x.float().requires_grad_(name in ROUNDED_ONCE) for x in inputs]
    actual, exact = operation(*ours), operation(*wide)
    assert_rounded_once(actual, exact, dtype)
    if name in ROUNDED_ONCE:
        weights = torch.randn(exact.shape).to(dtype)
        actual.backward(weights.npu())
        exact.backward(weights.float())
        shared = name == "lstm_cell"  # Autograd adds the gradients of an input used twice.
        for x, reference in list(zip(ours, wide, strict=True))[: 1 if shared else None]:
            assert_rounded_once(x.grad, reference.grad, dtype)


def test_foreach_in_place_keeps_each_dtype_and_counts_as_a_write():
    tensors = [torch.ones(3, dtype=dtype, device="npu") for dtype in (torch.float16, torch.float32)]
    versions = [x._version for x in tensors]
    torch._foreach_add_(tensors, tensors, alpha=0.5)
    assert [(x.dtype, x[0].item()) for x in tensors] == [(torch.float16, 1.5), (torch.float32, 1.5)]
    assert all(x._version > version for x, version in zip(tensors, versions, strict=True))


def test_mixed_floats_stay_an_error_where_the_card_is_not_known_to_take_them():
    x = torch.ones(1, 1, 2, 2, device="npu")
    with pytest.raises(RuntimeError, match=r"(?i)float|half"):
        F.grid_sample(x.half(), x, align_corners=True)


INDEXED = {
    "nll_loss": lambda x, t: F.nll_loss(x, classes(x, 3, dtype=t)),
    "nll_loss2d": lambda x, t: F.nll_loss(x.view(1, 3, 2, 2), classes(x, 1, 2, 2, dtype=t)),
    "cross_entropy": lambda x, t: F.cross_entropy(x, classes(x, 3, dtype=t), label_smoothing=0.1),
    "multi_margin_loss": lambda x, t: F.multi_margin_loss(x, classes(x, 3, dtype=t)),
    "multilabel": lambda x, t: F.multilabel_margin_loss(x, classes(x, 3, 4, dtype=t)),
    "one_hot": lambda x, t: x * F.one_hot(classes(x, 3, dtype=t), 4),
    "put_": lambda x, t: x.clone().put_(classes(x, 3, dtype=t), x[1, :3]),
    "take": lambda x, t: x.take(classes(x, 5, dtype=t)),
    "take_along_dim": lambda x, t: x.take_along_dim(classes(x, 3, 2, dtype=t), 1),
    "gather": lambda x, t: x.gather(1, classes(x, 3, 2, dtype=t)),
    "scatter": lambda x, t: x.scatter(1, classes(x, 3, 2, dtype=t), x[:, :2]),
    "scatter_reduce": lambda x, t: x.scatter_reduce(1, classes(x, 3, 4, dtype=t), x, "amax"),
    "index_fill": lambda x, t: x.index_fill(1, classes(x, 2, dtype=t), 7),
    "index_copy": lambda x, t: x.index_copy(0, classes(x, 2, dtype=t), x[1:]),
    "max_unpool": lambda x, t: F.max_unpool2d(x[None, :1, :3], classes(x, 1, 1, 3, dtype=t), 2),
}


@pytest.mark.parametrize("name", INDEXED)
def test_int32_indices_act_as_int64(name):
    def run(x, dtype):
        y = INDEXED[name](x.requires_grad_(), dtype)
        return [y.cpu(), torch.autograd.grad(y.square().sum(), x)[0].cpu()]

    x = torch.randn(3, 4)
    torch.testing.assert_close(run(x.npu(), torch.int32), run(x, torch.int64))


MIXED = {
    "addmv": (torch.addmv, (3,), (3, 4), (4,)),
    "lstm_cell": (lambda x, h, w: torch.lstm_cell(x, (h, h), w, w), (3, 4), (3, 4), (16, 4)),
    "lstm": (
        lambda x, h, w: torch.lstm(x, (h, h), (w, w), False, 1, 0.0, True, False, False),
        (5, 3, 4),
        (1, 3, 4),
        (16, 4),
    ),
}


@pytest.mark.parametrize("name", MIXED)
@pytest.mark.parametrize("narrow", range(3))
def test_float16_mixed_with_float32_gives_float32(name, narrow):
    operation, *shapes = MIXED[name]
    inputs = [torch.randn(shape) for shape in shapes]
    inputs[narrow] = inputs[narrow].half()
    actual = [y.cpu() for y in tree_leaves(operation(*(x.npu() for x in inputs)))]
    torch.testing.assert_close(actual, tree_leaves(operation(*(x.float() for x in inputs))))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("softmax", [torch._softmax, torch._log_softmax])
def test_softmax_from_half_to_float(softmax, dtype):
    x, weights = torch.randn(3, 9).to(dtype), torch.randn(3, 9)
    ours, wide = x.npu().requires_grad_(), x.float().requires_grad_()
    actual, expected = softmax(ours, 1, True), softmax(wide, 1, False)
    torch.testing.assert_close(actual.cpu(), expected)
    actual.backward(weights.npu())
    expected.backward(weights)
    assert_rounded_once(ours.grad, wide.grad, dtype)


def unpooled(x):
    return F.max_unpool2d(x[None, :1, :3], classes(x, 1, 1, 3), 2)


EXACT = {
    "abs": (torch.abs, [torch.bool]),
    "abs_": (lambda x: x.clone().abs_(), [torch.bool]),
    "abs into out": (lambda x: torch.abs(x, out=x.new_empty(0)), [torch.bool]),
    "reflect": (lambda x: F.pad(x, (1, 2), "reflect"), [torch.bool]),
    "replicate": (lambda x: F.pad(x[None], (1, 2, 2, 0), "replicate"), [torch.bool]),
    "max_unpool": (unpooled, [torch.uint8, torch.int32, torch.int64]),
    "round": (lambda x: x.round(decimals=-1), [torch.int32, torch.int64]),
    "round_": (lambda x: x.clone().round_(decimals=2), [torch.int32]),
}


@pytest.mark.parametrize("name", EXACT)
def test_bool_and_integers_keep_their_dtype(name):
    operation, dtypes = EXACT[name]
    for dtype in dtypes:
        x = torch.randint(0, 2 if dtype == torch.bool else 120, (3, 4)).to(dtype)
        expected = operation(x.double()).to(dtype)
        torch.testing.assert_close(operation(x.npu()).cpu(), expected)


def test_an_integer_too_large_for_float64_is_not_rounded():
    with pytest.raises(NotImplementedError, match="Long"):
        unpooled(torch.full((3, 4), 2**53 + 1, device="npu"))


def test_nnpack_convolution_takes_npu_tensors():
    x, weight, bias = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3), torch.randn(4)
    y = torch._nnpack_spatial_convolution(x.npu(), weight.npu(), bias.npu(), (1, 1))
    exact = F.conv2d(x.double(), weight.double(), bias.double(), padding=1)
    torch.testing.assert_close(y.cpu().double(), exact, rtol=0, atol=1e-4)
