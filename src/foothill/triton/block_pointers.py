"""Block pointers, which triton-ascend has. Triton's releases build them differently, or not."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.core import builtin

from foothill.triton.blocks import Array, integer, numpy_dtype, plain, tensor_of

__all__ = ["advance", "make_block_ptr"]


@dataclass(frozen=True)
class BlockPointer:
    base: tl.tensor
    shape: list[int]
    strides: list[int]
    offsets: list[int]
    block_shape: list[int]

    @property
    def dtype(self) -> tl.dtype:
        return self.base.dtype

    type = dtype

    def lanes(self, boundary_check: Any) -> tuple[tl.tensor, tl.tensor]:
        """A pointer to each element, and whether it is inside the checked dimensions."""
        checked = _integers(boundary_check or ())
        steps: Array = np.zeros(self.block_shape, np.int64)
        inside = np.ones(self.block_shape, bool)
        for dim, lane in enumerate(np.indices(self.block_shape, sparse=True)):
            index = lane + self.offsets[dim]
            steps += index * self.strides[dim]
            if dim in checked:
                inside &= (index >= 0) & (index < self.shape[dim])
        steps *= numpy_dtype(self.dtype.element_ty).itemsize
        pointers = self.base.handle.data + steps.view(np.uint64)
        return tensor_of(pointers, self.dtype), tensor_of(inside, tl.int1)


def _integers(values: Any) -> list[int]:
    values = plain(values)
    return [integer(each) for each in (values if hasattr(values, "__len__") else [values])]


@builtin
def make_block_ptr(
    base: tl.tensor,
    shape: Any,
    strides: Any,
    offsets: Any,
    block_shape: Any,
    order: Any,
    _semantic: Any = None,
) -> BlockPointer:
    """`order` only tells a compiler which dimension is dense."""
    lists = [_integers(each) for each in (shape, strides, offsets, block_shape)]
    lengths = [len(each) for each in (*lists, _integers(order))]
    if len(set(lengths)) != 1:
        raise ValueError(
            "make_block_ptr: shape, strides, offsets, block_shape and order must have one length, "
            f"but have {lengths}"
        )
    return BlockPointer(base, *lists)


@builtin
def advance(base: BlockPointer, offsets: Any, _semantic: Any = None) -> BlockPointer:
    pairs = zip(base.offsets, _integers(offsets), strict=True)
    return replace(base, offsets=[old + step for old, step in pairs])
