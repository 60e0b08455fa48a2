"""Block pointers, which triton-ascend has. Triton's releases build them differently, or not."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.core import builtin

from foothill.triton.blocks import (
    Array,
    array_of,
    integer,
    integers,
    numpy_dtype,
    plain,
    tensor_of,
    with_rank,
)

__all__ = ["advance", "make_block_ptr"]


@dataclass(frozen=True)
class BlockPointer:
    base: tl.tensor
    shape: list[Array]
    strides: list[Array]
    offsets: list[Array]
    block_shape: list[int]

    @property
    def dtype(self) -> tl.dtype:
        return self.base.dtype

    type = dtype

    def lanes(self, boundary_check: Any) -> tuple[tl.tensor, tl.tensor]:
        """A pointer to each element, and whether it is inside the checked dimensions."""
        checked, rank = _constants(boundary_check or ()), len(self.block_shape) + 1
        pointers, inside = with_rank(array_of(self.base), rank), np.ones([1] * rank, bool)
        size = numpy_dtype(self.dtype.element_ty).itemsize
        for dim, lane in enumerate(np.indices(self.block_shape, sparse=True)):
            index = with_rank(self.offsets[dim], rank) + lane
            pointers = pointers + (index * with_rank(self.strides[dim], rank) * size).view(
                np.uint64
            )
            if dim in checked:
                inside = inside & (index >= 0) & (index < with_rank(self.shape[dim], rank))
        return tensor_of(pointers, self.dtype), tensor_of(inside, tl.int1)


def _listed(values: Any) -> list[Any]:
    values = plain(values)
    return list(values) if hasattr(values, "__len__") else [values]


def _constants(values: Any) -> list[int]:
    return [integer(each) for each in _listed(values)]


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
    lengths = [len(_listed(each)) for each in (shape, strides, offsets, block_shape, order)]
    if len(set(lengths)) != 1:
        raise ValueError(
            "make_block_ptr: shape, strides, offsets, block_shape and order must have one length, "
            f"but have {lengths}"
        )
    shape, strides, offsets = ([*map(integers, _listed(x))] for x in (shape, strides, offsets))
    return BlockPointer(base, shape, strides, offsets, _constants(block_shape))


@builtin
def advance(base: BlockPointer, offsets: Any, _semantic: Any = None) -> BlockPointer:
    pairs = zip(base.offsets, map(integers, _listed(offsets)), strict=True)
    return replace(base, offsets=[old + step for old, step in pairs])
