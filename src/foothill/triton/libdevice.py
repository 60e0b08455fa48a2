"""`triton.language.extra.cann.libdevice`: functions of floats, computed in float64."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.core import builtin

from foothill.triton.blocks import array_of, tensor_of, with_rank
from foothill.triton.extension import gap

_SAME_IN_TORCH = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1
    floor fmod hypot isfinite isinf isnan ldexp lgamma log log10 log1p log2 pow reciprocal relu
    rsqrt signbit sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_IN_TORCH.split()},
    **{"nearbyint": torch.round, "rint": torch.round, "finitef": torch.isfinite},
    **{"div_rn": torch.div, "fast_dividef": torch.div, "rcp_rn": torch.reciprocal},
    **{"fast_expf": torch.exp, "fast_logf": torch.log, "fast_log2f": torch.log2},
    **{"sqrt_rn": torch.sqrt, "cyl_bessel_i0": torch.i0},
    "round": lambda x: x.trunc() + (2 * x.frac().nan_to_num()).trunc(),  # Ties away from zero.
}


def _apply(function: Callable[..., torch.Tensor], *operands: Any, _semantic: Any) -> tl.tensor:
    tensors = [_semantic.to_tensor(each) for each in operands]
    rank = max(array_of(each).ndim for each in tensors)
    wide = (torch.from_numpy(with_rank(array_of(t), rank).astype(np.float64)) for t in tensors)
    result = function(*wide).numpy()
    return tensor_of(result, tl.int1 if result.dtype == bool else tensors[0].dtype)


@functools.cache
def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        return gap(name)
    return builtin(lambda *args, _semantic: _apply(_FUNCTIONS[name], *args, _semantic=_semantic))
