"""The interpreter's operations, where Triton's own are wrong or unsafe.

Triton's compute on the bit patterns of bfloat16 and float8, give a comparison its operands' type,
and follow any pointer.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder
from triton.runtime.interpreter import TensorHandle as Handle

from foothill.errors import not_implemented
from foothill.triton.blocks import (
    Array,
    agreed,
    axis_of,
    handle_of,
    numpy_dtype,
    widened,
    with_rank,
)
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
        self.ids: tuple[Array, ...] = ()  # Of the programs that are running, along each axis.
        self.steps: list[Step] | None = None  # Noted for `shortcuts`.
        # Triton checks integer overflow in every operation, and then drops the result unless debug.
        self.options: Any = dataclasses.replace(self.options, debug=debug, sanitize_overflow=debug)

    # Constants.

    def constant(self, value: Any, dtype: tl.dtype) -> Handle:
        return handle_of(np.array([value]), dtype)

    def get_null_value(self, dtype: tl.dtype) -> Handle:
        return self.constant(0, dtype)

    def create_get_program_id(self, axis: int) -> Handle:
        ids = self.ids[axis]
        return handle_of(ids[:1] if self.grid_dim[axis] == 1 else ids, tl.int32)

    # Shapes.

    def create_splat(self, block: tl.block_type, scalar: Handle) -> Handle:
        return self.create_broadcast(scalar, block.shape)

    def create_broadcast(self, block: Handle, shape: Sequence[int]) -> Handle:
        rows = with_rank(block.data, len(shape) + 1)
        return Handle(np.broadcast_to(rows, (len(rows), *shape)), block.dtype)

    def create_unsplat(self, block: Handle) -> Handle:
        return self.create_reshape(block, ())

    def create_reshape(self, block: Handle, shape: Sequence[int], *reorder: bool) -> Handle:
        return Handle(block.data.reshape(len(block.data), *shape), block.dtype)

    def create_expand_dims(self, block: Handle, axis: int) -> Handle:
        return Handle(block.data[(slice(None),) * (axis + 1) + (None,)], block.dtype)

    def create_trans(self, block: Handle, order: Sequence[int]) -> Handle:
        return Handle(block.data.transpose(0, *map(axis_of, order)), block.dtype)

    def create_join(self, left: Handle, right: Handle) -> Handle:
        return Handle(np.stack(np.broadcast_arrays(left.data, right.data), -1), left.dtype)

    def create_cat(self, left: Handle, right: Handle) -> Handle:
        parts = [self._for_each_program(part.data) for part in (left, right)]
        return Handle(np.concatenate(parts, 1), left.dtype)

    def create_gather(self, block: Handle, indices: Handle, axis: int) -> Handle:
        low, high, count = indices.data.min(), indices.data.max(), block.data.shape[axis_of(axis)]
        if low < 0 or high >= count:
            raise IndexError(
                f"gather: indices must be from 0 to {count - 1}, but got {low} to {high}"
            )
        return Handle(np.take_along_axis(block.data, indices.data, axis_of(axis)), block.dtype)

    def create_histogram(self, block: Handle, bins: int, mask: Handle | None) -> Handle:
        hits = block.data[..., None] == np.arange(bins)
        return handle_of((hits if mask is None else hits & mask.data[..., None]).sum(1), tl.int32)

    def _for_each_program(self, array: Array) -> Array:
        return np.broadcast_to(array, (len(self.ids[0]), *array.shape[1:]))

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

    def create_make_tensor_descriptor(self, *operands: Any) -> None:
        not_implemented("tensor descriptors in a Triton kernel: use block pointers")

    def create_print(self, prefix: str, hex: bool, values: Any, signed: Any) -> None:
        self.set_grid_idx(*map(agreed, self.ids))
        super().create_print(prefix, hex, [Handle(v.data[0], v.dtype) for v in values], signed)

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
        self.memory.store(*np.broadcast_arrays(pointers.data, values.data))

    def create_masked_load(
        self, pointers: Handle, mask: Handle, other: Handle | None, *hints: Any
    ) -> Handle:
        if mask.data.all():
            return self.create_load(pointers)
        dtype = pointers.get_element_ty()
        padding = np.zeros(1, numpy_dtype(dtype)) if other is None else other.data
        targets, lanes, padding = np.broadcast_arrays(pointers.data, mask.data, padding)
        values = padding.copy()
        values[lanes] = self.memory.load(targets[lanes], values.dtype)
        return Handle(values, dtype)

    def create_masked_store(
        self, pointers: Handle, values: Handle, mask: Handle, *hints: Any
    ) -> None:
        if mask.data.all():
            return self.create_store(pointers, values)
        targets, lanes, stored = np.broadcast_arrays(pointers.data, mask.data, values.data)
        return self.memory.store(targets[lanes], stored[lanes])

    def create_atomic_rmw(
        self, operation: Any, pointers: Handle, values: Handle, mask: Handle, *order: Any
    ) -> Handle:
        return self._update(_ATOMICS[operation.name], pointers, mask.data, values)

    def create_atomic_cas(
        self, pointers: Handle, expected: Handle, values: Handle, *order: Any
    ) -> Handle:
        def swap(old: Array, wanted: Array, new: Array) -> Array:
            return np.where(old == wanted, new, old)

        return self._update(swap, pointers, np.ones(pointers.data.shape, bool), expected, values)

    def _update(
        self, change: Callable[..., Array], pointers: Handle, mask: Array, *operands: Handle
    ) -> Handle:
        """Gives the old values. Lanes that share an element take turns."""
        arrays = pointers.data, mask, *(operand.data for operand in operands)
        targets, mask, *values = (self._for_each_program(array).reshape(-1) for array in arrays)
        old, lanes = np.zeros(len(targets), values[0].dtype), np.flatnonzero(mask)
        self.memory.load(targets[lanes], old.dtype)  # Fails before any is changed.
        lanes = lanes[np.argsort(targets[lanes], kind="stable")]
        turns = np.arange(len(lanes)) - np.searchsorted(targets[lanes], targets[lanes])
        ends = np.cumsum(np.bincount(turns))
        for now in np.split(lanes[np.argsort(turns, kind="stable")], ends[:-1]):
            old[now] = self.memory.load(targets[now], old.dtype)
            self.memory.store(targets[now], change(old[now], *(each[now] for each in values)))
        return Handle(old.reshape(-1, *pointers.data.shape[1:]), operands[0].dtype)


def keep_dtypes() -> None:
    """For a compiler's builder a dtype loses its sign, which NumPy needs."""

    def wrap(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def to_ir(dtype: tl.dtype, builder: Any) -> Any:
            return dtype if isinstance(builder, Builder) else stock(dtype, builder)

        return to_ir

    for kind in (tl.dtype, tl.pointer_type, tl.block_type):
        kind.to_ir = wrap(kind.to_ir)
