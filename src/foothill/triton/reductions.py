"""Reductions and scans. A kernel's own combining function runs on whole slices, log n times."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import standard

from foothill.triton.blocks import Array, array_of, axis_of, plain, tensor_of, widened

Combine = Callable[[Sequence[Array], Sequence[Array]], list[Array]]

_UFUNCS: dict[Any, np.ufunc] = {
    standard._sum_combine.fn: np.add,
    standard._prod_combine.fn: np.multiply,
    standard._elementwise_max.fn: np.fmax,
    standard._elementwise_min.fn: np.fmin,
}


def reduce(
    input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, *, _semantic: Any
) -> Any:
    if isinstance(input, tl.tensor):
        return reduce([input], axis, combine_fn, keep_dims, _semantic=_semantic)[0]
    arrays = np.broadcast_arrays(*map(array_of, input))
    axes = tuple(range(1, arrays[0].ndim)) if plain(axis) is None else (axis_of(axis),)
    if ufunc := _UFUNCS.get(plain(combine_fn).fn):
        results = [ufunc.reduce(widened(arrays[0]), axes)]
    else:
        flat = plain(axis) is None
        lines = [a.reshape(len(a), -1) if flat else np.moveaxis(a, axes, 1) for a in arrays]
        results = _fold(lines, _combining(combine_fn, input, _semantic))
    return tuple(
        tensor_of(np.expand_dims(result, axes) if plain(keep_dims) else result, tensor.dtype)
        for result, tensor in zip(results, input, strict=True)
    )


def reduce_with_indices(
    input: tl.tensor, axis: Any, combine_fn: Any, keep_dims: Any = False, *, _semantic: Any
) -> Any:
    shape = 1, *array_of(input).shape[1:]
    indices: Array = np.indices(shape, sparse=True)[axis_of(axis)]
    operands = input, tensor_of(np.broadcast_to(indices, shape), tl.int32)
    return reduce(operands, axis, combine_fn, keep_dims, _semantic=_semantic)


def associative_scan(
    input: Any, axis: Any, combine_fn: Any, reverse: Any = False, *, _semantic: Any
) -> Any:
    if isinstance(input, tl.tensor):
        return associative_scan([input], axis, combine_fn, reverse, _semantic=_semantic)[0]
    axis, step = axis_of(axis), -1 if plain(reverse) else 1
    arrays = [a.swapaxes(1, axis)[:, ::step] for a in np.broadcast_arrays(*map(array_of, input))]
    if ufunc := _UFUNCS.get(plain(combine_fn).fn):
        arrays = [ufunc.accumulate(widened(arrays[0]), 1)]
    else:
        combine, reach = _combining(combine_fn, input, _semantic), 1
        while reach < arrays[0].shape[1]:
            later = combine([a[:, :-reach] for a in arrays], [a[:, reach:] for a in arrays])
            arrays = [np.hstack([a[:, :reach], b]) for a, b in zip(arrays, later, strict=True)]
            reach *= 2
    return tuple(
        tensor_of(array[:, ::step].swapaxes(1, axis), tensor.dtype)
        for array, tensor in zip(arrays, input, strict=True)
    )


def _fold(arrays: list[Array], combine: Combine) -> list[Array]:
    """Along the blocks' first axis. Neighbours are paired, so the function need not commute."""
    while (count := arrays[0].shape[1]) > 1:
        even = count - count % 2
        pairs = combine([a[:, 0:even:2] for a in arrays], [a[:, 1:even:2] for a in arrays])
        arrays = [np.hstack([b, a[:, even:]]) for a, b in zip(arrays, pairs, strict=True)]
    return [array[:, 0] for array in arrays]


def _combining(function: Any, inputs: Sequence[tl.tensor], program: Any) -> Combine:
    dtypes = [tensor.dtype for tensor in inputs]

    def once(*arrays: Array) -> list[Array]:
        results = program.call(function, *map(tensor_of, arrays, dtypes * 2))
        results = [results] if isinstance(results, tl.tensor) else results
        return [np.broadcast_to(array_of(result), arrays[0].shape) for result in results]

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        try:
            return once(*left, *right)
        except BranchOnBlock:  # The function is written for scalars, and may branch on them.
            shape = left[0].shape
            places = ((slice(None), *index) for index in np.ndindex(shape[1:]))
            each = [once(*(a[place] for a in (*left, *right))) for place in places]
            return [np.stack(values, 1).reshape(shape) for values in zip(*each, strict=True)]

    return combine


class BranchOnBlock(ValueError):
    pass
