"""Norms and activations that end in quantisation, beside their formulas in PyTorch."""

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case, near


def rms_norm(x, gamma):
    wide = x.float()
    return wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6) * gamma


def swiglu(x):
    gate, up = x.float().chunk(2, -1)
    return F.silu(gate) * up


def to_int8(values):
    return values.round_().clamp_(-128, 127).to(torch.int8)


def by_row(values):
    scale = values.abs().amax(-1, keepdim=True) / 127
    return (values / scale).round_().to(torch.int8), scale


def add_rms_norm_dynamic_quant(x1, x2, gamma):
    total = x1 + x2
    return *by_row(rms_norm(total, gamma)), total


def add_rms_norm_quant(x1, x2, gamma, scale, offset):
    total = x1 + x2
    return to_int8(rms_norm(total, gamma) / scale + offset), total


def randn(*sizes):
    return torch.randn(sizes, dtype=torch.bfloat16)


def steps(count):
    return torch.full([count], 0.1, dtype=torch.bfloat16)


# For each family: the operator, its formula, and the inputs for m rows of n codes.
FAMILIES = {
    "add and RMS norm with dynamic quantisation": (
        torch_npu.npu_add_rms_norm_dynamic_quant,
        add_rms_norm_dynamic_quant,
        lambda m, n: [randn(m, n), randn(m, n), randn(n)],
    ),
    "add and RMS norm with quantisation": (
        torch_npu.npu_add_rms_norm_quant,
        add_rms_norm_quant,
        lambda m, n: [randn(m, n), randn(m, n), randn(n), steps(n), randn(n)],
    ),
    "RMS norm and quantisation": (
        lambda *tensors: [torch_npu.npu_rms_norm_quant(*tensors)],
        lambda x, gamma, beta, scale, offset: [
            to_int8((rms_norm(x, gamma) + beta) / scale + offset)
        ],
        lambda m, n: [randn(m, n), randn(n), randn(n), steps(1), torch.ones(1, dtype=torch.int8)],
    ),
    "SwiGLU between quantisations": (
        lambda x, weight, token: torch_npu.npu_dequant_swiglu_quant(
            x, weight_scale=weight, activation_scale=token, activate_left=True, quant_mode=1
        ),
        lambda x, weight, token: by_row(swiglu(x * weight * token)),
        lambda m, n: [
            torch.randint(-9999, 9999, (m, 2 * n), dtype=torch.int32),
            torch.rand(1, 2 * n) / 50,
            torch.rand(m, 1) / 50,
        ],
    ),
    "SwiGLU and quantisation": (
        lambda x: torch_npu.npu_swiglu_quant(x, activate_left=True, quant_mode=1),
        lambda x: by_row(swiglu(x)),
        lambda m, n: [randn(m, 2 * n)],
    ),
    "block quantisation": (
        torch_npu.npu_dynamic_block_quant,
        lambda x: by_row(x.float().unflatten(-1, (-1, 128))),
        lambda m, n: [randn(m, n)],
    ),
}


def case(family, own, formula, tensors):
    on_npu = [tensor.npu() for tensor in tensors]

    def check():
        codes, expected = own(*on_npu)[0].cpu().int(), formula(*tensors)[0]
        error = (codes.flatten() - expected.flatten()).abs().max()
        assert error <= 1, f"{family} is {error} codes off"

    name = "x".join(map(str, tensors[0].shape))
    return Case(family, name, lambda: own(*on_npu), {"composed": lambda: formula(*tensors)}, check)


def cases():
    for family, (own, formula, inputs) in FAMILIES.items():
        for sizes in [(1, 3072), (64, 2048), (1024, 3072)]:
            yield case(family, own, formula, inputs(*near(sizes, (1, 128))))
