"""Holds an own kernel to PyTorch's CPU kernel: its errors, special values and accuracy."""

import math
import re

import pytest
import torch
from support import on_npu

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0]


def with_special_values(x, share=0.05):
    special = torch.tensor(SPECIAL, dtype=x.dtype)[torch.randint(len(SPECIAL), x.shape)]
    return torch.where(torch.rand(x.shape) < share, special, x)


def assert_as_accurate(function, *tensors):
    """Against float64, the mean error is about the CPU's or less, and so is the largest."""
    exact = function(*(t.double() if t.is_floating_point() else t for t in tensors))
    result, stock = function(*on_npu(tensors)).cpu(), function(*tensors)
    assert (result.dtype, result.shape) == (stock.dtype, stock.shape)
    ours, theirs = (result - exact).abs(), (stock - exact).abs()
    assert ours.mean() <= 1.25 * theirs.mean()
    assert ours.max() <= 2 * theirs.max()


def assert_like_the_cpu(function, *tensors, **tolerances):
    """The same result, or the same error."""
    try:
        expected = function(*(tensor.clone() for tensor in tensors))
    except (RuntimeError, IndexError, ValueError) as error:
        with pytest.raises(type(error), match=re.escape(str(error).splitlines()[0])):
            function(*on_npu(tensors))
        return
    result = function(*on_npu(tensors))
    torch.testing.assert_close(result, expected, equal_nan=True, check_device=False, **tolerances)
