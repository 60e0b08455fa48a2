"""The layers between the matrix products: activations, losses, pooling and upsampling.

Each operator has a shape from a test suite's tiny model, and the others from real ones.
"""

import functools

import torch
import torch.nn.functional as F
from harness import Case, near

aten = torch.ops.aten

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
SEGMENTATION = (2, 21, 128, 128), 1
VOCABULARY = (1, 151_936), -1
# Shape and axis: attention of a tiny model, BERT and ViT, a router of experts, sampling, pixels.
SOFTMAX = [
    ((2, 4, 16, 16), -1),
    ((1, 12, 128, 128), -1),
    ((8, 12, 197, 197), -1),
    ((512, 64), -1),
    VOCABULARY,
    SEGMENTATION,
]
# A tiny model, SmolLM2 decoding and training, and a diffusion model.
SILU = [(2, 16, 128), (1, 1, 1536), (2, 128, 1536), (2, 320, 64, 64)]
# A tiny model, BERT and ViT.
GELU = [(2, 16, 256), (1, 128, 3072), (8, 197, 3072)]
# Samples and classes: a tiny model, CIFAR-10, ImageNet and SmolLM2.
LOGITS = [(32, 256), (128, 10), (256, 1000), (128, 49_152)]
ARGMAX = [((128, 10), -1), ((256, 1000), -1), VOCABULARY, SEGMENTATION]
# Shape, and window, stride and padding: LeNet, ResNet, VGG and YOLO.
POOLING = [
    ((4, 6, 28, 28), (2, 2, 0)),
    ((4, 64, 112, 112), (3, 2, 1)),
    ((4, 512, 14, 14), (2, 2, 0)),
    ((1, 256, 20, 20), (5, 1, 2)),
]
# Shape and new size: a tiny U-Net, YOLO, a diffusion model and a feature pyramid.
UPSAMPLING = [
    ((2, 32, 8, 8), (16, 16)),
    ((1, 256, 40, 40), (80, 80)),
    ((2, 640, 32, 32), (64, 64)),
    ((1, 256, 25, 38), (50, 75)),
]


def case(family, function, *tensors, detail=""):
    dtype = tensors[0].dtype
    on_npu = [tensor.npu() for tensor in tensors]

    def check():
        exact = function(*(t.double() if t.is_floating_point() else t for t in tensors))
        tolerance = max(torch.finfo(dtype).eps, 2e-6) if exact.is_floating_point() else 0
        # The gradient of cross entropy comes from log-probabilities that were rounded to `dtype`.
        floor = tolerance * exact.abs().max().item()
        result = function(*on_npu).cpu().to(exact.dtype)
        torch.testing.assert_close(result, exact, rtol=tolerance, atol=floor)

    name = f"{'x'.join(map(str, tensors[0].shape))} {str(dtype).removeprefix('torch.')}{detail}"
    peers = {"PyTorch": functools.partial(function, *tensors)}
    return Case(family, name, functools.partial(function, *on_npu), peers, check)


def along(dim):
    return "" if dim == -1 else f" along {dim}"


def softmax_cases(random):
    for family, forward, backward in (
        ("softmax", torch.softmax, torch._softmax_backward_data),
        ("log-softmax", torch.log_softmax, torch._log_softmax_backward_data),
    ):
        for shape, dim in SOFTMAX:
            x = random(shape)
            yield case(family, functools.partial(forward, dim=dim), x, detail=along(dim))

            def gradient(g, y, dim=dim, backward=backward):
                return backward(g, y, dim, y.dtype)

            tensors = torch.randn_like(x), forward(x, dim)
            yield case(f"{family} backward", gradient, *tensors, detail=along(dim))


def activation_cases(random):
    for x in map(random, SILU):
        yield case("SiLU", F.silu, x)
        yield case("SiLU backward", aten.silu_backward.default, torch.randn_like(x), x)
    for form in ("none", "tanh"):
        forward = functools.partial(F.gelu, approximate=form)
        backward = functools.partial(aten.gelu_backward.default, approximate=form)
        detail = " tanh" if form == "tanh" else ""
        for x in map(random, GELU):
            yield case("GELU", forward, x, detail=detail)
            yield case("GELU backward", backward, torch.randn_like(x), x, detail=detail)


def loss_gradient(logits, labels):
    leaf = logits.detach().requires_grad_()
    return torch.autograd.grad(F.cross_entropy(leaf, labels), leaf)[0]


def class_cases(random):
    for logits in map(random, LOGITS):
        labels = torch.randint(logits.shape[1], logits.shape[:1])
        yield case("cross entropy", F.cross_entropy, logits, labels)
        yield case("cross entropy with backward", loss_gradient, logits, labels)
    for shape, dim in ARGMAX:
        argmax = functools.partial(torch.argmax, dim=dim)
        yield case("argmax", argmax, random(shape), detail=along(dim))


def image_cases(random):
    for shape, (window, stride, padding) in POOLING:
        pool = functools.partial(F.max_pool2d, kernel_size=window, stride=stride, padding=padding)
        yield case("max pooling", pool, random(shape), detail=f" window {window}")
    for shape, size in UPSAMPLING:
        upsample = functools.partial(F.interpolate, size=near(size))
        yield case("nearest upsampling", upsample, random(shape))


def cases():
    # Otherwise this chip would compute the tanh form of GELU, and PyTorch the exact one.
    torch.npu.use_compatible_impl(True)
    for group in (softmax_cases, activation_cases, class_cases, image_cases):
        found = []
        for dtype in DTYPES:
            found += group(lambda shape, dtype=dtype: torch.randn(near(shape), dtype=dtype))
        yield from sorted(found, key=lambda case: case.family)
