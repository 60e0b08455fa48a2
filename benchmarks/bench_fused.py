"""The fused norms, rotary embedding and activations, beside the usual model code."""

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case

TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def rms_norm(x, weight):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x, weight, bias):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    centred = wide - wide.mean(-1, keepdim=True)
    normalised = centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)
    return weight * normalised.to(x.dtype) + bias


def rotate_halves(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x * cos + torch.cat([-b, a], -1) * sin


def rotate_neighbours(x, cos, sin):
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return x * cos + torch.stack([-b, a], -1).flatten(-2) * sin


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def geglu(x):
    up, gate = x.chunk(2, -1)
    return up * F.gelu(gate, approximate="tanh")


def erf_geglu(x):
    up, gate = x.chunk(2, -1)
    return up * F.gelu(gate)


def norm_inputs(inputs, parameters):
    shapes = [(1, 4096), (512, 1024), (1024, 4096)]
    return [[shape] * inputs + [shape[-1:]] * parameters for shape in shapes]


HEADS = [[(1, 8, 512, 64), *[(1, 1, 512, 64)] * 2], [(1, 32, 1024, 128), *[(1, 1, 1024, 128)] * 2]]
GATED = [[(256, 2 * 2048)], [(512, 2 * 11008)]]

# For each family: the operator, the model code, the inputs' shapes, and how many have gradients.
FAMILIES = {
    "RMS norm": (torch_npu.npu_rms_norm, rms_norm, norm_inputs(1, 1), 2),
    "add and RMS norm": (
        torch_npu.npu_add_rms_norm,
        lambda a, b, weight: rms_norm(a + b, weight),
        norm_inputs(2, 1),
        0,
    ),
    "add and layer norm": (
        torch_npu.npu_add_layer_norm,
        lambda a, b, weight, bias: layer_norm(a + b, weight, bias),
        norm_inputs(2, 2),
        4,
    ),
    "rotary, half": (torch_npu.npu_rotary_mul, rotate_halves, HEADS, 1),
    "rotary, interleave": (
        lambda *tensors: torch_npu.npu_rotary_mul(*tensors, "interleave"),
        rotate_neighbours,
        HEADS[:1],
        1,
    ),
    "SwiGLU": (torch_npu.npu_swiglu, swiglu, GATED, 1),
    "GEGLU": (torch_npu.npu_geglu, geglu, GATED, 1),
    "GEGLU, erf": (lambda x: torch_npu.npu_geglu(x, -1, 0), erf_geglu, GATED[:1], 1),
    "fast GELU": (torch_npu.npu_fast_gelu, lambda x: x * torch.sigmoid(1.702 * x), GATED[:1], 1),
}


# A harder peer, where PyTorch has a fused kernel for part of the work.
PARTLY_FUSED = {
    torch_npu.npu_add_layer_norm: lambda a, b, weight, bias: F.layer_norm(
        a + b, weight.shape, weight, bias
    )
}


def random(shape, dtype):
    """Heads are a transposed view, as a projection leaves them."""
    if len(shape) != 4:
        return torch.randn(shape, dtype=dtype)
    return torch.randn(shape[0], shape[2], shape[1], shape[3], dtype=dtype).transpose(1, 2)


def step(function, tensors, learned):
    """A function that gives the first result, and the gradients of the first `learned` inputs."""
    tensors = [x.detach().requires_grad_(i < learned) for i, x in enumerate(tensors)]

    def forward():
        results = function(*tensors)
        return results[0] if isinstance(results, tuple) else results

    if not learned:
        return lambda: [forward()]
    y = forward()
    dy = (torch.arange(y.numel()) % 7 / 4 - 0.75).view(y.shape).to(y)
    return lambda: [y := forward(), *torch.autograd.grad(y, tensors[:learned], dy)]


def case(family, own, composed, tensors, learned):
    fused = step(own, [x.npu() for x in tensors], learned)
    dtype = tensors[0].dtype

    def check():
        expected = step(composed, [x.double() for x in tensors], learned)()
        for result, value in zip(fused(), expected, strict=True):
            error = (result.detach().cpu() - value.detach()).abs().max()
            assert error <= TOLERANCE[dtype] * value.abs().max(), f"{family} is {error} off"

    name = f"{'x'.join(map(str, tensors[0].shape))} {str(dtype).removeprefix('torch.')}"
    peers = {"composed": step(composed, tensors, learned)}
    if own in PARTLY_FUSED:
        peers["add, F.layer_norm"] = step(PARTLY_FUSED[own], tensors, learned)
    return Case(family, name, fused, peers, check)


def cases():
    for family, (own, composed, inputs, learned) in FAMILIES.items():
        for gradients in sorted({0, learned}):
            title = family + (", forward and backward" if gradients else ", forward")
            for shapes in inputs:
                for dtype in TOLERANCE:
                    tensors = [random(shape, dtype) for shape in shapes]
                    yield case(title, own, composed, tensors, gradients)
