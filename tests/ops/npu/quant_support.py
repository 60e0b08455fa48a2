"""References for the quantised operators, in stock PyTorch on the CPU."""

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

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


E2M1, E1M2, E8M0 = 296, 297, 293
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
MAGNITUDES = {
    E2M1: torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double(),
    E1M2: torch.arange(8).double() / 4,
    E4M3: torch.arange(127, dtype=torch.uint8).view(E4M3).double(),
    E5M2: torch.arange(124, dtype=torch.uint8).view(E5M2).double(),
}


def run(operator, *args, **kwargs):
    """Calls it on the npu, with CPU tensors going in and coming out."""
    moved = dict(zip(kwargs, npu(*kwargs.values()), strict=True))
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, operator(*npu(*args), **moved))


def nibbles(packed):
    data = packed.contiguous().view(torch.uint8).long()
    return torch.stack([data & 15, data >> 4], -1).flatten(-2)


def values_of(codes, kind):
    """In float64."""
    if kind == torch.quint4x2:
        return ((nibbles(codes) ^ 8) - 8).double()
    if kind in (E2M1, E1M2):
        return torch.cat([MAGNITUDES[kind], -MAGNITUDES[kind]])[nibbles(codes)]
    return codes.double()


def round_to(x, kind, mode="rint"):
    """To a value of a float type, by search, saturating."""
    grid = MAGNITUDES[kind]
    size = x.double().abs().clamp(max=grid[-1]).contiguous()
    above = torch.searchsorted(grid, size)
    below = torch.searchsorted(grid, size, right=True) - 1
    middle = (grid[above] + grid[below]) / 2
    up = {
        "rint": (size > middle) | ((size == middle) & (above % 2 == 0)),
        "round": size >= middle,
        "floor": x < 0,
    }[mode]
    return grid[torch.where(up, above, below)].copysign(x)


def exponents_for(maxima, kind, algorithm=0):
    top = MAGNITUDES[kind][-1]
    exact = (
        (maxima / top).log2().ceil() if algorithm else maxima.log2().floor() - top.log2().floor()
    )
    return exact.clamp(min=-127)


def microscaled(x, kind, axis=-1, algorithm=0, mode="rint"):
    """The values of the codes, and the stored scales."""
    axis %= x.dim()
    rows = x.double().movedim(axis, -1)
    length = rows.shape[-1]
    blocks = F.pad(rows, (0, -length % 64)).unflatten(-1, (-1, 32))
    exponents = exponents_for(blocks.abs().amax(-1), kind, algorithm)
    values = round_to(blocks / 2 ** exponents[..., None], kind, mode).flatten(-2)[..., :length]
    stored = (exponents + 127).byte().unflatten(-1, (-1, 2))
    return values.movedim(-1, axis), stored.movedim(-2, axis)


def assert_microscaled(codes, scales, x, kind, **options):
    values, stored = microscaled(x, kind, **options)
    assert torch.equal(scales.view(torch.uint8), stored)
    assert torch.equal(values_of(codes, kind), values)


def assert_rounded(codes, exact, kind=torch.int8):
    """Integer codes are the nearest, but for float32's error on the way."""
    bound = 8 if kind == torch.quint4x2 else 128
    error = values_of(codes, kind) - exact.clamp(-bound, bound - 1)
    assert codes.shape[:-1] == exact.shape[:-1] and error.abs().max() <= 0.501


def assert_row_quantized(codes, scales, exact, kind=torch.int8):
    expected = exact.abs().amax(-1) / (7 if kind == torch.quint4x2 else 127)
    torch.testing.assert_close(scales, expected.float(), rtol=1e-5, atol=0)
    assert_rounded(codes, exact / expected[..., None], kind)
