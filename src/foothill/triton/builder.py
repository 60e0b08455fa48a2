"""The interpreter's operations, where Triton's own are wrong or unsafe.

Triton's compute on the bit patterns of bfloat16 and float8, give a comparison its operands' type,
and follow any pointer.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder
from triton.runtime.interpreter import TensorHandle as Handle

from foothill.errors import not_implemented
from foothill.triton.blocks import Array, handle_of, numpy_dtype, widened
from foothill.triton.memory import Memory
from foothill.triton.shortcuts import Step

_ATOMICS: dict[str, Callable[[Array, Array], Array]] = {
    **{"ADD": np.add, "FADD": np.add, "XCHG": lambda old, new: new},
    **{"MIN": np.minimum, "UMIN": np.minimum, "MAX": np.maximum, "UMAX": np.maximum},
    **{"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor},
}


class Builder(InterpreterBuilder):
    def __init__(self, memory: Memory, debug: bool) -> None:
        super().__init__()
        self.memory = memory
        self.steps: list[Step] | None = None  # Noted for `shortcuts`.
        # Triton checks integer overflow in every operation, and then drops the result unless debug.
        self.options: Any = dataclasses.replace(self.options, debug=debug, sanitize_overflow=debug)

    # Constants.

    def constant(self, value: Any, dtype: tl.dtype) -> Handle:
        return handle_of(np.array([value]), dtype)

    def get_null_value(self, dtype: tl.dtype) -> Handle:
        return self.constant(0, dtype)

    def create_splat(self, block: tl.block_type, scalar: Handle) -> Handle:
        one = scalar.data.reshape(1)
        repeated = np.ndarray(block.shape, one.dtype, one, strides=[0] * len(block.shape))
        return Handle(repeated, scalar.dtype.scalar)

    def create_unsplat(self, block: Handle) -> Handle:
        return Handle(block.data.reshape(1), block.dtype.scalar)

    # Arithmetic.

    def binary_op(self, left: Handle, right: Handle, operation: Callable[..., Array]) -> Handle:
        result = operation(left.data, right.data)
        handle = handle_of(result, tl.int1 if result.dtype == bool else left.dtype)
        if self.steps is not None:
            self.steps.append(Step(operation, left.data.dtype, right.data.dtype, handle.data.dtype))
        return handle

    def create_idiv(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, lambda a, b: (a - np.fmod(a, b)) // b)

    def create_ashr(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.right_shift)

    def create_addptr(self, pointers: Handle, offsets: Handle) -> Handle:
        size = np.uint64(numpy_dtype(pointers.get_element_ty()).itemsize)
        return self.binary_op(pointers, offsets, lambda p, n: p + n.astype(np.uint64) * size)

    def unary_op(self, operand: Handle, operation: Callable[[Array], Array]) -> Handle:
        return handle_of(operation(widened(operand.data)), operand.dtype)

    def create_fabs(self, operand: Handle) -> Handle:
        return self.unary_op(operand, np.abs)

    def create_erf(self, operand: Handle) -> Handle:
        return self.unary_op(operand, lambda x: torch.tensor(x, device="cpu").erf().numpy())

    def create_minnumf(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.fmax)

    def create_clampf(self, x: Handle, low: Handle, high: Handle, propagate_nan: Any) -> Handle:
        if propagate_nan == ir.PROPAGATE_NAN.ALL:
            return self.create_minimumf(self.create_maximumf(x, low), high)
        return self.create_minnumf(self.create_maxnumf(x, low), high)

    def create_fma(self, x: Handle, y: Handle, z: Handle) -> Handle:
        return handle_of(
            x.data.astype(float) * y.data.astype(float) + z.data.astype(float), z.dtype
        )

    def create_dot(self, a: Handle, b: Handle, sums: Handle, *precision: Any) -> Handle:
        # float64 holds sums of int8 products exactly, and NumPy has no fast integer product.
        wide = np.float64 if sums.dtype.is_int() or sums.dtype.is_fp64() else np.float32
        product = a.data.astype(wide) @ b.data.astype(wide)
        return handle_of(product + sums.data.astype(wide), sums.dtype)

    def create_extern_elementwise(self, library: str, path: str, symbol: str, *rest: Any) -> None:
        not_implemented(f"the external function {symbol} in a Triton kernel")

    def create_dot_scaled(self, *operands: Any) -> None:
        not_implemented("triton.language.dot_scaled")

    # Casts.

    def cast_impl(self, source: Handle, dtype: tl.dtype) -> Handle:
        return handle_of(source.data, dtype)

    def create_fp_to_fp(self, source: Handle, dtype: tl.dtype, rounding: Any) -> Handle:
        exact = widened(source.data)
        if dtype.scalar.is_fp8():  # These casts saturate.
            largest = 448.0 if dtype.scalar.is_fp8e4nv() else 57344.0
            exact = np.clip(exact, -largest, largest)
        result = exact.astype(numpy_dtype(dtype))
        if rounding == ir.ROUNDING_MODE.RTZ:
            # One less in a float's bits is its neighbour towards zero.
            result.view(f"u{result.itemsize}")[np.abs(widened(result)) > np.abs(exact)] -= 1
        return Handle(result, dtype.scalar)

    def create_bitcast(self, source: Handle, dtype: tl.dtype) -> Handle:
        return Handle(source.data.view(numpy_dtype(dtype)), dtype.scalar)

    def create_ptr_to_int(self, pointers: Handle, dtype: tl.dtype) -> Handle:
        return handle_of(self.memory.addresses_of(pointers.data), dtype)

    def create_int_to_ptr(self, addresses: Handle, dtype: tl.dtype) -> Handle:
        return Handle(self.memory.pointers_to(addresses.data), dtype.scalar)

    # Memory.

    def create_load(self, pointers: Handle, *hints: Any) -> Handle:
        dtype = pointers.get_element_ty()
        return Handle(self.memory.load(pointers.data, numpy_dtype(dtype)), dtype)

    def create_store(self, pointers: Handle, values: Handle, *hints: Any) -> None:
        self.memory.store(pointers.data, values.data)

    def create_masked_load(
        self, pointers: Handle, mask: Any, other: Handle | None, *hints: Any, **more: Any
    ) -> Handle:
        lanes = _lanes(mask)
        if lanes.all():
            return self.create_load(pointers)
        dtype = pointers.get_element_ty()
        values = np.zeros(pointers.data.shape, numpy_dtype(dtype))
        if other is not None:
            values[...] = other.data
        values[lanes] = self.memory.load(pointers.data[lanes], values.dtype)
        return Handle(values, dtype)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Any, *hints: Any) -> None:
        lanes = _lanes(mask)
        if lanes.all():
            return self.create_store(pointers, values)
        return self.memory.store(pointers.data[lanes], values.data[lanes])

    def create_atomic_rmw(
        self, operation: Any, pointers: Handle, values: Handle, mask: Handle, *order: Any
    ) -> Handle:
        combine = _ATOMICS[operation.name]
        return self._update(
            pointers, values, mask.data, lambda old, at: combine(old, values.data[at])
        )

    def create_atomic_cas(
        self, pointers: Handle, expected: Handle, values: Handle, *order: Any
    ) -> Handle:
        def swap(old: Array, at: Any) -> Array:
            return np.where(old == expected.data[at], values.data[at], old)

        return self._update(pointers, values, np.ones(values.data.shape, bool), swap)

    def _update(
        self, pointers: Handle, like: Handle, mask: Array, change: Callable[[Array, Any], Array]
    ) -> Handle:
        """Gives the old values. Lanes that share an element take turns."""
        old = np.zeros(pointers.data.shape, like.data.dtype)
        waiting = np.flatnonzero(mask)
        self.memory.load(pointers.data.flat[waiting], old.dtype)  # Fails before any is changed.
        while waiting.size:
            targets, first = np.unique(pointers.data.flat[waiting], return_index=True)
            lanes = np.unravel_index(waiting[first], old.shape)
            old[lanes] = self.memory.load(targets, old.dtype)
            self.memory.store(targets, change(old[lanes], lanes))
            waiting = np.delete(waiting, first)
        return Handle(old, like.dtype.scalar)


def _lanes(mask: Handle | Array) -> Array:
    return mask if isinstance(mask, np.ndarray) else mask.data


def keep_dtypes() -> None:
    """For a compiler's builder a dtype loses its sign, which NumPy needs."""

    def wrap(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def to_ir(dtype: tl.dtype, builder: Any) -> Any:
            return dtype if isinstance(builder, Builder) else stock(dtype, builder)

        return to_ir

    for kind in (tl.dtype, tl.pointer_type, tl.block_type):
        kind.to_ir = wrap(kind.to_ir)
