"""Triton's tensors as NumPy arrays. A scalar is an array of one element."""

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
    """In the tensor's shape, so a scalar has no dimensions."""
    array: Array = tensor.handle.data
    return array if tensor.type.is_block() else array.reshape(())


def tensor_of(values: Any, dtype: tl.dtype) -> tl.tensor:
    array = np.asarray(values)
    if array.ndim == 0:
        return tl.tensor(handle_of(array.reshape(1), dtype), dtype)
    return tl.tensor(handle_of(array, dtype), tl.block_type(dtype, list(array.shape)))


def widened(array: Array) -> Array:
    """float32 for narrower floats, in which sums and functions are computed."""
    return array if array.dtype.kind in "biu" or array.itemsize >= 4 else array.astype(np.float32)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def integer(value: Any) -> int:
    return int(value.handle.data.item() if isinstance(value, tl.tensor) else plain(value))
