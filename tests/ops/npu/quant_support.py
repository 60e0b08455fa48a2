"""References for the quantised operators, in stock PyTorch on the CPU."""

import torch

HIFLOAT8 = 290


def npu(*values):
    return [value.npu() if torch.is_tensor(value) else value for value in values]


def integers(*sizes, bound=128, dtype=torch.int8):
    return torch.randint(-bound, bound, sizes, dtype=dtype)


def truncated(scale):
    """What is left of a float32 scale after packing."""
    return (scale.view(torch.int32) & -0x2000).view(torch.float32)


def pack_int4(values):
    nibbles = (values.contiguous() & 15).to(torch.uint8)
    return (nibbles[..., 0::2] | nibbles[..., 1::2] << 4).view(torch.int32)


def hifloat8_round(x):
    """To nearest, ties away from zero, with 3, 2, 1 or 0 mantissa bits as the exponent grows."""
    a = x.double().abs()
    exponent = torch.frexp(a).exponent - 1
    bits = sum((exponent.abs() <= limit).int() for limit in (3, 7, 15))
    step = 2.0 ** (exponent - bits).double()
    rounded = (a / step + 0.5).floor() * step
    rounded = torch.where(a < 2**-22, (a >= 2**-23) * 2.0**-22, rounded)
    return torch.where(a >= 40960, torch.inf, rounded).copysign(x).to(x.dtype)
