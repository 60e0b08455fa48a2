"""Valid calls: the samples in the tables of operators, and the makers that they are written with.

Axes that must agree have one size, and others differ, so that they can be changed together.
"""

from dataclasses import dataclass

import torch
from operator_table.table import Table
from torch import bfloat16, float16, float32, int8, int32, int64, uint8  # noqa: F401

GROUP = "<the name of a group of one rank>"
TABLE = Table()
_random = torch.Generator().manual_seed(0)


@dataclass
class ValidCall:
    operator: str
    args: tuple
    kwargs: dict
    chip: str = "A2"
    lenient: bool = False  # The card would refuse it.
    writes: tuple[str, ...] = ()  # Beyond what the schema says.
    results: str = "values"  # Or "shapes", where the values are unspecified or random.
    like_cpu: bool = True  # False where PyTorch's kernel differs, or crashes on bad input.
    differentiable: bool = True


def f(*sizes, dtype=float32):
    return torch.randn(sizes, generator=_random).to(dtype)


def h(*sizes):
    return f(*sizes, dtype=float16)


def positive(*sizes, dtype=float32):
    return (torch.rand(sizes, generator=_random) + 0.5).to(dtype)


def integers(low, high, *sizes, dtype=int64):
    return torch.randint(low, high, sizes, generator=_random, dtype=dtype)


def codes(*sizes, dtype=int8):
    return integers(0 if dtype == uint8 else -8, 8, *sizes, dtype=dtype)


def mask(*sizes):
    return integers(0, 4, *sizes) == 0


def tensor(values, dtype=int64):
    return torch.tensor(values, dtype=dtype)


ALL = [True, True, True]


def permutation(count, dtype=int32):
    return torch.randperm(count, generator=_random).to(dtype)


def packed_scales(count):
    return positive(count).view(int32).long() & -0x2000


def _read(entry, sample):
    _random.manual_seed(0)  # So that no sample depends on another.
    args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({sample.call})")
    traits = str(sample.chip), sample.lenient, tuple(entry.writes), sample.results
    return ValidCall(entry.name, args, kwargs, *traits, differentiable=sample.differentiable)


SAMPLES = [_read(entry, sample) for entry in TABLE for sample in entry.sample]
_random.manual_seed(0)
