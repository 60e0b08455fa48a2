"""Batch norm, group norm and variance."""

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case, near

aten = torch.ops.aten

RESNET50 = [
    (16, 64, 112, 112),
    (16, 64, 56, 56),
    (16, 256, 56, 56),
    (16, 128, 56, 56),
    (16, 128, 28, 28),
    (16, 512, 28, 28),
    (16, 256, 28, 28),
    (16, 256, 14, 14),
    (16, 1024, 14, 14),
    (16, 512, 14, 14),
    (16, 512, 7, 7),
    (16, 2048, 7, 7),
]
DIFFUSION = [(2, 320, 64, 64), (2, 1280, 16, 16), (1, 128, 256, 256)]
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def describe(x):
    layout = "" if x.is_contiguous() else " channels-last"
    return f"{'x'.join(map(str, x.shape))} {str(x.dtype).removeprefix('torch.')}{layout}"


def case(family, tensors, stock, limit, own=None, detail=""):
    """`stock` and `own` take the tensors and return a tuple. `limit` is a name and a function."""
    own = own or stock
    peers = {"PyTorch": lambda: stock(*tensors)}
    if family.endswith("beside Inductor"):
        compiled = torch.compile(stock, dynamic=False)
        peers["Inductor"] = lambda: compiled(*tensors)
    npu = [tensor.npu() for tensor in tensors]

    def check():
        expected = stock(*(tensor.double() for tensor in tensors))
        for result, value in zip(own(*npu), expected, strict=True):
            tolerance = TOLERANCE[tensors[0].dtype] * max(value.abs().max().item(), 1)
            torch.testing.assert_close(result.cpu().double(), value, rtol=0, atol=tolerance)

    return Case(
        family,
        describe(tensors[0]) + detail,
        lambda: own(*npu),
        peers,
        check,
        limits=dict([limit]),
    )


def inputs(shape, dtype=torch.float32, layout=torch.contiguous_format):
    x = torch.randn(shape).to(dtype, memory_format=layout)
    return x, torch.randn(shape[1], dtype=dtype), torch.randn(shape[1], dtype=dtype)


def train_batch_norm(x, weight, bias, g):
    y, *saved = torch.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)
    return y, *aten.native_batch_norm_backward(
        g, x, weight, None, None, *saved, True, 1e-5, [True] * 3
    )


def batch_norm(family, x, weight, bias):
    g, y, grad_x = (torch.randn_like(x) for _ in range(3))
    # The limits write to memory that is already mapped, as the caching allocator's is.
    adds = "add", lambda: (torch.add(x, 1, out=y), torch.add(x, g, out=grad_x))
    return case(family, (x, weight, bias, g), train_batch_norm, adds)


def batch_norm_backward(family, x, weight, _bias):
    def gradients(g, x, weight, mean, spread):
        return aten.native_batch_norm_backward(
            g, x, weight, None, None, mean, spread, True, 1e-5, [True] * 3
        )

    def saved(x):
        return torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[1:]

    # The card saves the variance where the CPU saves its inverse root.
    g, grad_x, on_npu = torch.randn_like(x), torch.empty_like(x), saved(x.npu())
    add = "add", lambda: torch.add(x, g, out=grad_x)
    tensors = g, x, weight, *saved(x)
    return case(family, tensors, gradients, add, lambda *given: gradients(*given[:3], *on_npu))


def group_norm(family, x, weight, bias, *, silu):
    def plain(x, weight, bias):
        return (F.group_norm(x, 32, weight, bias),)

    def two_operators(*tensors):
        return (F.silu(*plain(*tensors)),)

    def fused(*tensors):
        return torch_npu.npu_group_norm_silu(*tensors, 32)[:1]

    y = torch.empty_like(x)
    stock, own = (two_operators, fused) if silu else (plain, plain)
    return case(family, (x, weight, bias), stock, ("a copy", lambda: y.copy_(x)), own)


def var_mean(family, x, dim):
    detail = f" over {'all' if dim is None else dim}"
    limit = "sum", lambda: x.sum(dim)
    return case(family, (x,), lambda x: torch.var_mean(x, dim), limit, detail=detail)


def cases():
    for dim in (None, 0, -1, (0, 2, 3)):
        yield var_mean("var_mean", torch.randn(near((16, 64, 56, 56))), dim)
    yield var_mean("var_mean", torch.randn(near((257, 252, 192))), -1)
    family = "var_mean, other types and shapes"
    yield var_mean(family, torch.randn(16, 64, 56, 56).half(), (0, 2, 3))
    yield var_mean(family, torch.randn(2048, 768).bfloat16(), -1)
    yield var_mean(family, torch.randn(300_000, 3), -1)
    yield var_mean(family, torch.randn(300_000, 3), 0)

    for shape in [*RESNET50, (4096, 512), (4, 32, 16, 32, 32)]:
        yield batch_norm("batch norm, forward and backward", *inputs(near(shape)))
    family = "batch norm, other types and layouts"
    for dtype in (torch.float16, torch.bfloat16):
        yield batch_norm(family, *inputs((16, 128, 28, 28), dtype))
    yield batch_norm(family, *inputs((16, 128, 28, 28), layout=torch.channels_last))
    yield batch_norm(family, *inputs((128, 512, 2, 2)))

    for family, silu in (("group norm", False), ("group norm with SiLU", True)):
        for shape in DIFFUSION:
            yield group_norm(family, *inputs(near(shape, multiples=(1, 32))), silu=silu)
        family += ", other types and layouts"
        for dtype in (torch.float16, torch.bfloat16):
            yield group_norm(family, *inputs(DIFFUSION[0], dtype), silu=silu)
        yield group_norm(family, *inputs(DIFFUSION[0], layout=torch.channels_last), silu=silu)

    # Few shapes, since each takes seconds to compile.
    for dim in (-1, (0, 2, 3)):
        yield var_mean("var_mean beside Inductor", torch.randn(RESNET50[1]), dim)
    for shape in (RESNET50[2], RESNET50[8]):
        yield batch_norm_backward("batch norm backward beside Inductor", *inputs(shape))
    for shape in DIFFUSION[:2]:
        yield group_norm("group norm with SiLU beside Inductor", *inputs(shape), silu=True)
