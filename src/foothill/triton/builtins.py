"""The functions of the language that only Triton's compiler has, or that triton-ascend extends."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure

from foothill.triton import block_pointers, extension, reductions
from foothill.triton.block_pointers import BlockPointer
from foothill.triton.blocks import (
    agreed,
    array_of,
    integer,
    integers,
    numpy_dtype,
    plain,
    tensor_of,
    widened,
)


def _load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    *,
    _semantic: Any,
    care_padding: bool = True,
    **hints: Any,
) -> Any:
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.lanes(boundary_check)
        other = float("nan") if plain(padding_option) == "nan" else None
    return tl.load(pointer, mask, other, **hints, _semantic=_semantic)


def _store(
    pointer: Any, value: Any, mask: Any = None, boundary_check: Any = (), **rest: Any
) -> None:
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.lanes(boundary_check)
    tl.store(pointer, value, mask, **rest)


def _cast(input: Any, dtype: Any, *args: Any, overflow_mode: Any = None, **rest: Any) -> Any:
    input, dtype, mode = rest["_semantic"].to_tensor(input), plain(dtype), plain(overflow_mode)
    if mode not in (None, "trunc", "saturate"):
        raise ValueError(f"cast: overflow_mode must be 'trunc' or 'saturate', but got {mode!r}")
    if mode != "saturate" or not dtype.is_int() or dtype.is_bool():
        return tl.cast(input, dtype, *args, **rest)
    values, limits = widened(array_of(input)), np.iinfo(numpy_dtype(dtype))
    result = values.astype(limits.dtype)
    result[values >= limits.max], result[values <= limits.min] = limits.max, limits.min
    return tensor_of(result, dtype)


def _static_range(arg1: Any, arg2: Any = None, step: Any = None, _semantic: Any = None) -> range:
    start, end = (0, arg1) if plain(arg2) is None else (arg1, arg2)
    return range(integer(start), integer(end), 1 if plain(step) is None else integer(step))


def _range(
    arg1: Any, arg2: Any = None, step: Any = None, *, _semantic: Any, **hints: Any
) -> Iterator[tl.tensor]:
    """The counter is a tensor, of the widest type among the bounds."""
    bounds = [_semantic.to_tensor(each) for each in (arg1, arg2, step) if plain(each) is not None]
    if not all(bound.dtype.is_int() for bound in bounds):
        raise TypeError(f"range: bounds must be integers, but got {[b.dtype for b in bounds]}")
    dtype = functools.reduce(_semantic.integer_promote_impl, [b.dtype for b in bounds], tl.int32)
    first, end = map(integers, (0, arg1) if plain(arg2) is None else (arg1, arg2))
    stride = integers(1 if plain(step) is None else step)
    if not stride.all():
        raise ValueError("range: the step must not be 0")
    turns = agreed(np.maximum(-((first - end) // stride), 0))
    return (tensor_of(first + turn * stride, dtype) for turn in range(turns))


def _static_assert(cond: Any, msg: Any = "", *, _semantic: Any) -> None:
    if not _semantic.truth(cond):
        raise CompileTimeAssertionFailure(None, None, plain(msg))


def _extremum(of_numbers: Callable[..., Any], of_tensors: Callable[..., Any]) -> Any:
    def choose(*values: Any, _semantic: Any) -> Any:
        if any(isinstance(value, tl.tensor) for value in values):
            return functools.reduce(functools.partial(of_tensors, _semantic=_semantic), values)
        return of_numbers(*map(plain, values))

    return choose


def _hint(input: Any, values: Any, _semantic: Any) -> Any:
    return input


def _print(*values: Any, _semantic: Any, **options: Any) -> None:
    for ids in _semantic.builder.ids:
        agreed(ids)  # Each program prints by itself.
    print(*(array_of(v)[0] if isinstance(v, tl.tensor) else plain(v) for v in values), **options)


# Each takes the program as `_semantic`.
REPLACED: dict[Any, Callable[..., Any]] = {
    tl.load: _load,
    tl.store: _store,
    tl.cast: _cast,
    tl.reduce: reductions.reduce,
    tl.core._reduce_with_indices: reductions.reduce_with_indices,
    tl.associative_scan: reductions.associative_scan,
    **{
        getattr(tl, n): getattr(block_pointers, n) for n in block_pointers.__all__ if hasattr(tl, n)
    },
    **dict.fromkeys([tl.multiple_of, tl.max_contiguous, tl.max_constancy], _hint),
    **{range: _range, tl.range: _range, tl.static_range: _static_range},
    **{min: _extremum(min, tl.minimum), max: _extremum(max, tl.maximum)},
    **{print: _print, tl.static_print: _print, tl.static_assert: _static_assert},
}

# Those that are also methods of a tensor.
METHODS: dict[str, Any] = {
    **{name: getattr(tl, name) for name in ("store", "cast", "reduce", "associative_scan")},
    **{"to": tl.cast, "advance": block_pointers.advance, "get_element": extension.get_element},
}
