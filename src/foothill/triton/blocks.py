"""Triton's tensors as NumPy arrays, whose first axis is the programs (see `lockstep`)."""

import functools
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

Array = np.ndarray[Any, Any]


@functools.cache
def _dtypes() -> dict[str, np.dtype[Any]]:
    try:
        import ml_dtypes
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: install Foothill with its extra `triton`") from None
    kinds = {
        **{f"{sign}int{n}": f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
        **{"int1": bool, "fp16": np.float16, "fp32": np.float32, "fp64": np.float64},
        **{"bf16": ml_dtypes.bfloat16, "fp8e4nv": ml_dtypes.float8_e4m3fn},
        **{"fp8e5": ml_dtypes.float8_e5m2, "pointer": np.uint64},
    }
    return {name: np.dtype(kind) for name, kind in kinds.items()}


def numpy_dtype(dtype: tl.dtype) -> np.dtype[Any]:
    scalar = dtype.scalar
    return _dtypes()["pointer" if scalar.is_ptr() else scalar.name]


def handle_of(array: Array, dtype: tl.dtype) -> TensorHandle:
    """Rounds the array to the dtype."""
    return TensorHandle(array.astype(numpy_dtype(dtype), copy=False), dtype.scalar)


def array_of(tensor: tl.tensor) -> Array:
    array: Array = tensor.handle.data
    return array


def tensor_of(array: Array, dtype: tl.dtype) -> tl.tensor:
    kind = dtype if array.ndim == 1 else tl.block_type(dtype, list(array.shape[1:]))
    return tl.tensor(handle_of(array, dtype), kind)


def constant(value: Any, dtype: tl.dtype) -> tl.tensor:
    return tensor_of(np.array([value]), dtype)


def with_rank(array: Array, rank: int) -> Array:
    """Adds axes of size 1 behind the programs'."""
    missing = rank - array.ndim
    return array.reshape(len(array), *[1] * missing, *array.shape[1:]) if missing else array


def axis_of(axis: Any) -> int:
    """The array's axis for a block's."""
    return int(plain(axis) + (plain(axis) >= 0))


def widened(array: Array) -> Array:
    """float32 for narrower floats, in which sums and functions are computed."""
    return array if array.dtype.kind in "biu" or array.itemsize >= 4 else array.astype(np.float32)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


class Divergence(Exception):
    """The programs cannot go on together. Those with equal `ways` may."""

    def __init__(self, ways: Array) -> None:
        self.ways = ways


def agreed(values: Array) -> Any:
    """The value that all programs have."""
    if len(values) > 1 and (values != values[0]).any():
        raise Divergence(values.reshape(-1))
    return values.item(0)


def integers(value: Any) -> Array:
    """A scalar or a constant, for each program."""
    value = array_of(value) if isinstance(value, tl.tensor) else [plain(value)]
    return np.asarray(value).astype(np.int64).reshape(len(value))


def integer(value: Any) -> int:
    return int(agreed(integers(value)))
