"""Reductions and scans. A kernel's own combining function runs on whole slices, log n times."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import standard

from foothill.triton.blocks import Array, array_of, plain, tensor_of, widened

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
    axis, arrays = plain(axis), [array_of(tensor) for tensor in input]
    if ufunc := _UFUNCS.get(plain(combine_fn).fn):
        results = [ufunc.reduce(widened(arrays[0]), axis, keepdims=True)]
    else:
        combine = _combining(combine_fn, input, _semantic)
        if axis is None:
            results = _fold([array.reshape(-1) for array in arrays], combine)
            results = [result.reshape([1] * arrays[0].ndim) for result in results]
        else:
            results = _fold([array.swapaxes(0, axis) for array in arrays], combine)
            results = [result.swapaxes(0, axis) for result in results]
    return tuple(
        tensor_of(result if plain(keep_dims) else result.squeeze(axis), tensor.dtype)
        for result, tensor in zip(results, input, strict=True)
    )


def reduce_with_indices(
    input: tl.tensor, axis: Any, combine_fn: Any, keep_dims: Any = False, *, _semantic: Any
) -> Any:
    indices: Array = np.indices(array_of(input).shape, sparse=True)[plain(axis)]
    operands = input, tensor_of(np.broadcast_to(indices, array_of(input).shape), tl.int32)
    return reduce(operands, axis, combine_fn, keep_dims, _semantic=_semantic)


def associative_scan(
    input: Any, axis: Any, combine_fn: Any, reverse: Any = False, *, _semantic: Any
) -> Any:
    if isinstance(input, tl.tensor):
        return associative_scan([input], axis, combine_fn, reverse, _semantic=_semantic)[0]
    axis, step = plain(axis), -1 if plain(reverse) else 1
    arrays = [array_of(tensor).swapaxes(0, axis)[::step] for tensor in input]
    if ufunc := _UFUNCS.get(plain(combine_fn).fn):
        arrays = [ufunc.accumulate(widened(arrays[0]))]
    else:
        combine, reach = _combining(combine_fn, input, _semantic), 1
        while reach < len(arrays[0]):
            later = combine([a[:-reach] for a in arrays], [a[reach:] for a in arrays])
            arrays = [np.concatenate([a[:reach], b]) for a, b in zip(arrays, later, strict=True)]
            reach *= 2
    return tuple(
        tensor_of(array[::step].swapaxes(0, axis), tensor.dtype)
        for array, tensor in zip(arrays, input, strict=True)
    )


def _fold(arrays: list[Array], combine: Combine) -> list[Array]:
    """Along the first axis. Neighbours are paired, so the function need not commute."""
    while (count := len(arrays[0])) > 1:
        even = count - count % 2
        pairs = combine([a[0:even:2] for a in arrays], [a[1:even:2] for a in arrays])
        arrays = [np.concatenate([b, a[even:]]) for a, b in zip(arrays, pairs, strict=True)]
    return arrays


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
            each = [once(*(a[i] for a in (*left, *right))) for i in np.ndindex(shape)]
            return [np.reshape(values, shape) for values in zip(*each, strict=True)]

    return combine


class BranchOnBlock(ValueError):
    pass
