"""The comparisons of Ascend's test kit, leniencies included: its tests were written against them.

Each `*_mismatch` returns what is wrong, or None. Tensors are compared on the CPU, so that no chip's
rules apply to the comparison itself. A difference that a leniency lets through is a finding.
"""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch

from foothill import _C

_NUMPY_DTYPES = {"bool", "int8", "uint8", "int16", "uint16", "int32", "int64"}
_NUMPY_DTYPES |= {"float16", "float32", "float64"}


def is_iterable(obj: object) -> bool:
    try:
        iter(obj)  # type: ignore[call-overload]
    except TypeError:
        return False
    return True


def _first(mismatches: Iterable[str | None]) -> str | None:
    return next(filter(None, mismatches), None)


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


@dataclasses.dataclass
class Relative:
    """`assertRtolEqual`."""

    prec: float
    prec16: float
    auto_trans_dtype: bool

    def mismatch(self, x: Any, y: Any) -> str | None:
        if _is_sequence(x) and _is_sequence(y):
            mismatch = _first(map(self.mismatch, x, y))
            if mismatch is None and len(x) != len(y):
                _C.apply_rule("test_kit_passes_lengths", "assertRtolEqual", "")
            return mismatch
        if isinstance(x, torch.Tensor) and _is_sequence(y):
            y = torch.as_tensor(y, dtype=x.dtype)
        elif _is_sequence(x) and isinstance(y, torch.Tensor):
            x = torch.as_tensor(x, dtype=y.dtype)

        if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
            return self._tensor_mismatch(x.detach().cpu(), y.detach().cpu())
        if isinstance(x, Number) and isinstance(y, Number):
            x, y = np.array(x), np.array(y)
        if not all(isinstance(side, np.ndarray | np.generic) for side in (x, y)):
            return f"cannot compare {type(x).__name__} with {type(y).__name__}"
        return self._array_mismatch(np.asarray(x), np.asarray(y))

    def _tensor_mismatch(self, x: torch.Tensor, y: torch.Tensor) -> str | None:
        if self.auto_trans_dtype:
            x = x.to(y.dtype)
        if x.dtype == y.dtype == torch.bfloat16:
            if x.shape != y.shape:
                return f"shape error! {tuple(x.shape)} and {tuple(y.shape)}"
            wrong = int((~torch.isclose(x, y, rtol=self.prec16, atol=self.prec16)).sum())
            return f"result error! {wrong} of {x.numel()} elements differ" if wrong else None
        try:
            arrays = x.numpy(force=True), y.numpy(force=True)
        except TypeError:
            return f"dtype error: {x.dtype} and {y.dtype}"
        return self._array_mismatch(*arrays)

    def _array_mismatch(self, x: np.ndarray, y: np.ndarray) -> str | None:
        if x.shape != y.shape:
            return f"shape error: {x.shape} and {y.shape}"
        if x.dtype != y.dtype:
            return f"dtype error: {x.dtype} and {y.dtype}"
        if x.dtype.name not in _NUMPY_DTYPES:
            return f"dtype error: {x.dtype} cannot be compared"
        x, y = x.reshape(-1), y.reshape(-1)
        if x.dtype == np.bool_:
            wrong = np.count_nonzero(x != y)
            return f"result error: {wrong} of {x.size} elements differ" if wrong else None
        if (np.isnan(x) != np.isnan(y)).any():
            return "result error: NaNs are in different places"

        prec, floor = (self.prec16, 6e-8) if x.dtype == np.float16 else (self.prec, 1e-9)
        with np.errstate(all="ignore"):
            difference = np.abs(y - x)
            difference[np.isnan(x)] = 0
            scale = np.maximum(np.abs(x), np.abs(y)) + floor
            absolute = np.count_nonzero(~(difference <= prec))
            relative = np.count_nonzero(~(difference / scale <= prec))
            far = (x != y) & ~(difference <= prec) & ~(difference / scale <= prec)
        if min(absolute, relative) <= prec * x.size:
            if far.any():
                _C.apply_rule("test_kit_passes_outliers", "assertRtolEqual", "")
            return None
        return (
            f"result error: of {x.size} elements, {absolute} exceed {prec:g} absolutely and "
            f"{relative} relatively; the largest difference is {difference.max()}"
        )


@dataclasses.dataclass
class Absolute:
    """`assertEqual`."""

    prec: float
    allow_inf: bool = False
    exact_dtype: bool = False

    def mismatch(self, x: Any, y: Any) -> str | None:
        if isinstance(x, Number | np.bool_) or isinstance(y, Number | np.bool_):
            return self._number_mismatch(x, y)
        if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
            return self._tensor_mismatch(x.detach(), y.detach())
        if isinstance(x, dict) and isinstance(y, dict):
            ordered = isinstance(x, OrderedDict) and isinstance(y, OrderedDict)
            if list(x) != list(y) if ordered else x.keys() != y.keys():
                return f"the keys differ: {list(x)} and {list(y)}"
            return _first(self.mismatch(x[key], y[key]) for key in x)
        exact = any(isinstance(side, str | bytes | set | frozenset) for side in (x, y))
        if not exact and is_iterable(x) and is_iterable(y):
            x, y = list(x), list(y)
            if len(x) != len(y):
                return f"the lengths differ: {len(x)} and {len(y)}"
            return _first(map(self.mismatch, x, y))
        return None if x == y else f"{x!r} != {y!r}"

    def _number_mismatch(self, x: Any, y: Any) -> str | None:
        x, y = (side.item() if isinstance(side, torch.Tensor) else side for side in (x, y))
        if not all(isinstance(side, Number | np.ndarray) for side in (x, y)):
            return None if x == y else f"{x!r} != {y!r}"
        if math.inf in (abs(x), abs(y)):
            if not self.allow_inf:
                return f"found an infinity, without allow_inf: {x} and {y}"
            return None if x == y else f"{x} != {y}"
        return None if abs(x - y) <= self.prec else f"{x} and {y} differ by more than {self.prec}"

    def _tensor_mismatch(self, x: torch.Tensor, y: torch.Tensor) -> str | None:
        if x.is_sparse != y.is_sparse or x.is_quantized != y.is_quantized:
            return "only one of the tensors is sparse, or quantised"
        if x.shape != y.shape:
            return f"the sizes differ: {tuple(x.shape)} and {tuple(y.shape)}"
        if (self.exact_dtype or x.is_quantized) and x.dtype != y.dtype:
            return f"the dtypes differ: {x.dtype} and {y.dtype}"
        if x.is_sparse:
            x, y = x.cpu().coalesce(), y.cpu().coalesce()
            return self.mismatch((x.indices(), x.values()), (y.indices(), y.values()))
        if x.is_quantized:
            return self.mismatch(_quantised_parts(x), _quantised_parts(y))
        return self._dense_mismatch(x, y)

    def _dense_mismatch(self, x: torch.Tensor, y: torch.Tensor) -> str | None:
        if x.numel() == 0:
            return None
        # y takes x's dtype, so it is rounded to a half x only if that is on the device.
        if x.is_cpu and x.dtype in (torch.float16, torch.bfloat16):
            x = x.float()
        x, y = x.cpu(), y.cpu().to(x.dtype)
        if x.is_floating_point() or x.is_complex():
            if x.dtype.itemsize < 4:
                x, y = x.float(), y.float()
            if not torch.equal(x.isnan(), y.isnan()):
                return "NaNs are in different places"
            if not self.allow_inf and (x.isinf().any() or y.isinf().any()):
                return "found an infinity, without allow_inf"
            if not torch.equal(x.isinf(), y.isinf()):
                return "infinities are in different places"
            largest = (x - y).abs().masked_fill(~x.isfinite(), 0).max().item()
            missed = bool((x.isinf() & (x != y)).any())
        else:
            a, b = ((t.int() if t.dtype == torch.bool else t).reshape(-1).numpy() for t in (x, y))
            largest = (a - b if x.dtype == torch.int8 else np.abs(a - b)).max()
            missed = bool((np.abs(a.astype(np.float64) - b) > self.prec).any())
        if missed and largest <= self.prec:
            _C.apply_rule("test_kit_passes_outliers", "assertEqual", "")
        return None if largest <= self.prec else f"a difference of {largest} exceeds {self.prec}"


def _quantised_parts(tensor: torch.Tensor) -> tuple[object, ...]:
    scheme, integers = tensor.qscheme(), tensor.int_repr().long()
    if scheme == torch.per_tensor_affine:
        return scheme, tensor.q_scale(), tensor.q_zero_point(), integers
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return scheme, scales, zero_points, tensor.q_per_channel_axis(), integers


def differ_by(x: torch.Tensor, y: torch.Tensor, least: float) -> bool:
    """`assertNotEqual`."""
    if x.shape != y.shape:
        return True
    x = x.detach().cpu()
    wide = torch.complex128 if x.is_complex() else torch.float64
    x, y = x.to(wide), y.detach().cpu().to(x.dtype).to(wide)
    return not torch.equal(x.isnan(), y.isnan()) or bool(((x - y).abs() >= least).any())
