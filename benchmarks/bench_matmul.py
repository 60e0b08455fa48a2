"""Matrix products, convolution and attention."""

import functools
import timeit

import torch
import torch.nn.functional as F
from harness import Case, near

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}

# Batch, M, K, N.
BMM_SHAPES = [(48, 128, 64, 128), (8, 512, 512, 512), (512, 16, 16, 16), (32, 1, 128, 2048)]
TINY_BMM_SHAPES = [(20_000, 3, 3, 3), (20_000, 1, 64, 1)]
# Rows, input features, output features.
LINEAR_SHAPES = [(1, 768, 3072), (8, 768, 3072), (256, 768, 3072), (1024, 1024, 64)]
# Input channels, output channels, image side, kernel side, stride: layers of ResNet-50.
CONVOLUTIONS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (256, 64, 56, 1, 1),
    (128, 128, 56, 3, 2),
    (256, 1024, 14, 1, 1),
    (512, 512, 7, 3, 1),
]
# Channels, image side, kernel side, stride: layers of MobileNetV2 and ConvNeXt.
DEPTHWISE = [(32, 112, 3, 1), (144, 56, 3, 2), (576, 14, 3, 1), (192, 28, 7, 1)]
# Batch, heads, queries, keys, features.
ATTENTION_SHAPES = [(1, 12, 256, 256, 64), (1, 4, 1024, 1024, 128), (4, 12, 1, 512, 64)]


# Without hardware for a half precision, PyTorch's own kernels manage about 1 GFLOP/s on all but
# the thinnest products. Above this size they are not worth the wait.
AFFORDABLE_FLOPS = 4e7


def has_hardware_for(dtype):
    if dtype == torch.float16:
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def case(family, name, function, tensors, flops):
    """`function` returns a list of tensors. In half precision the peer is the faster of two."""
    dtype = tensors[0].dtype
    on_npu = [tensor.npu() for tensor in tensors]

    def stock():
        return function(*tensors)

    def widened():
        return [result.to(dtype) for result in function(*(tensor.float() for tensor in tensors))]

    def check():
        for ours, theirs in zip(function(*on_npu), widened(), strict=True):
            tolerance = max(2 * torch.finfo(dtype).eps, 2e-5) * theirs.abs().max().item()
            torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=tolerance)

    @functools.cache
    def faster():
        if flops > AFFORDABLE_FLOPS and not has_hardware_for(dtype):
            return widened
        return min(stock, widened, key=lambda run: min(timeit.repeat(run, number=1, repeat=4)))

    if dtype == torch.float32:
        peers = {"PyTorch": stock}
    else:
        peers = {"PyTorch or widening": lambda: faster()()}
    return Case(family, name, lambda: function(*on_npu), peers, check, flops=flops)


def with_gradients(function):
    def forward_and_backward(*tensors):
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        output = function(*leaves)
        return [output.detach(), *torch.autograd.grad(output, leaves, output.detach())]

    return forward_and_backward


def bmm_cases(label, dtype):
    for batch, m, k, n in map(near, BMM_SHAPES):
        a, b = torch.randn(batch, m, k, dtype=dtype), torch.randn(batch, k, n, dtype=dtype)
        for layout, right in {"plain": b, "transposed": b.mT.contiguous().mT}.items():
            name = f"{batch}x{m}x{k}x{n} {layout}"
            flops = 2 * batch * m * k * n
            yield case(f"bmm {label}", name, lambda a, b: [torch.bmm(a, b)], [a, right], flops)


def tiny_bmm_cases():
    for batch, m, k, n in TINY_BMM_SHAPES:
        tensors = [torch.randn(batch, m, k), torch.randn(batch, k, n)]
        name, flops = f"{batch}x{m}x{k}x{n}", 2 * batch * m * k * n
        yield case("bmm of tiny matrices", name, lambda a, b: [torch.bmm(a, b)], tensors, flops)


def linear_cases(label, dtype):
    for m, k, n in LINEAR_SHAPES:
        tensors = [torch.randn(sizes, dtype=dtype) for sizes in [(m, k), (n, k), (n,)]]
        name = f"{m}x{k}x{n}"
        yield case(f"linear {label}", name, lambda *t: [F.linear(*t)], tensors, 2 * m * k * n)


def convolution_cases(label, dtype, batch=4):
    for ins, outs, side, kernel, stride in CONVOLUTIONS:
        x = torch.randn(batch, ins, side, side, dtype=dtype)
        weight = torch.randn(outs, ins, kernel, kernel, dtype=dtype) / (ins * kernel**2)
        yield case(
            f"conv2d with backward {label}",
            f"{batch}x{ins}x{side}x{side} to {outs}, {kernel}x{kernel} stride {stride}",
            with_gradients(functools.partial(F.conv2d, stride=stride, padding=kernel // 2)),
            [x, weight],
            6 * batch * weight.numel() * (side // stride) ** 2,
        )


def depthwise_cases(label, dtype, batch=4):
    for channels, side, kernel, stride in DEPTHWISE:
        x = torch.randn(batch, channels, side, side, dtype=dtype)
        weight = torch.randn(channels, 1, kernel, kernel, dtype=dtype) / kernel
        convolve = functools.partial(F.conv2d, stride=stride, padding=kernel // 2, groups=channels)
        family = f"depthwise {label}"
        name = f"{batch}x{channels}x{side}x{side}, {kernel}x{kernel} stride {stride}"
        flops = 2 * batch * weight.numel() * (side // stride) ** 2
        yield case(family, name, lambda *t, convolve=convolve: [convolve(*t)], [x, weight], flops)
        yield case(
            family, f"{name} with backward", with_gradients(convolve), [x, weight], 3 * flops
        )


def attention_cases(label, dtype):
    for batch, heads, queries, keys, features in ATTENTION_SHAPES:
        tensors = [
            torch.randn(batch, heads, n, features, dtype=dtype) for n in (queries, keys, keys)
        ]
        attend = functools.partial(F.scaled_dot_product_attention, is_causal=queries > 1)
        name = f"{batch}x{heads}x{queries}x{keys}x{features}"
        family = f"attention {label}"
        flops = (2 if queries > 1 else 4) * batch * heads * queries * keys * features
        yield case(family, name, lambda *t, attend=attend: [attend(*t)], tensors, flops)
        if queries > 1:
            yield case(family, f"{name} with backward", with_gradients(attend), tensors, 3 * flops)


def cases():
    for family in (bmm_cases, linear_cases, convolution_cases, depthwise_cases, attention_cases):
        for label, dtype in DTYPES.items():
            yield from family(label, dtype)
    yield from tiny_bmm_cases()
