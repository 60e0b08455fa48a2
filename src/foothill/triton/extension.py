"""`triton.language.extra.cann.extension`: what triton-ascend adds to the language."""

import contextlib
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.core import builtin

from foothill.errors import not_implemented
from foothill.triton.blocks import array_of, axis_of, integer, plain, tensor_of, widened

__all__ = [
    "compile_hint",
    "extract_slice",
    "get_element",
    "insert_slice",
    "multibuffer",
    "parallel",
]

parallel = tl.range  # Its turns may be shared among cores.


def _window(
    op: str, block: tl.tensor, offsets: Any, sizes: Any, strides: Any, *, may_overhang: bool = False
) -> tuple[slice, ...]:
    shape = array_of(block).shape[1:]
    offsets, sizes, strides = ([*map(integer, plain(each))] for each in (offsets, sizes, strides))
    window = [slice(None)]
    if len(shape) == len(offsets) == len(sizes) == len(strides):
        for count, first, size, stride in zip(shape, offsets, sizes, strides, strict=True):
            last = first + (size - 1) * stride
            if 0 <= first < count and size > 0 and stride > 0 and (may_overhang or last < count):
                window.append(slice(first, last + 1, stride))
        if len(window) > len(shape):
            return tuple(window)
    raise IndexError(
        f"{op}: the slice must lie inside a block of shape {list(shape)}, but has offsets "
        f"{offsets}, sizes {sizes} and strides {strides}"
    )


@builtin
def extract_slice(
    ful: tl.tensor, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None
) -> tl.tensor:
    """Kernels take a last slice that runs past the block, and mask its tail. Here that is zeros."""
    shape = tl.block_type(ful.dtype, [*map(integer, plain(sizes))]).shape
    part = array_of(ful)[_window("extract_slice", ful, offsets, sizes, strides, may_overhang=True)]
    result = np.zeros((len(part), *map(integer, shape)), part.dtype)
    result[tuple(map(slice, part.shape))] = part
    return tensor_of(result, ful.dtype)


@builtin
def insert_slice(
    ful: tl.tensor, sub: tl.tensor, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None
) -> tl.tensor:
    if sub.dtype != ful.dtype:
        raise TypeError(f"insert_slice: sub must be {ful.dtype} as ful is, but got {sub.dtype}")
    whole, new = array_of(ful), array_of(sub)
    result = np.broadcast_to(whole, (max(len(whole), len(new)), *whole.shape[1:])).copy()
    part = result[_window("insert_slice", ful, offsets, sizes, strides)]
    part[...] = new.reshape(len(new), *part.shape[1:])
    return tensor_of(result, ful.dtype)


@builtin
def get_element(src: tl.tensor, indice: Any, _semantic: Any = None) -> tl.tensor:
    ones = [1] * len(plain(indice))
    window = _window("get_element", src, indice, ones, ones)
    return tensor_of(array_of(src)[window].reshape(-1), src.dtype)


@builtin
def sort(ptr: tl.tensor, dim: Any = -1, descending: Any = False, _semantic: Any = None) -> Any:
    ordered = np.sort(widened(array_of(ptr)), axis_of(dim))
    return tensor_of(np.flip(ordered, axis_of(dim)) if plain(descending) else ordered, ptr.dtype)


@builtin
def flip(ptr: tl.tensor, dim: Any = -1, _semantic: Any = None) -> tl.tensor:
    return tensor_of(np.flip(array_of(ptr), axis_of(dim)), ptr.dtype)


@builtin
def compile_hint(ptr: Any, hint_name: str, hint_val: Any = None, _semantic: Any = None) -> None:
    """Only tunes the card's code."""


@builtin
def multibuffer(src: Any, size: int, _semantic: Any = None) -> None:
    """Only tunes the card's code."""


@builtin
def scope(core_mode: str, _semantic: Any = None, **hints: Any) -> Any:
    """Chooses the kind of core that runs the body."""
    return contextlib.nullcontext()


def gap(name: str) -> Any:
    """A kernel may name a function in a branch that it never takes."""
    if name.startswith("_"):
        raise AttributeError(name)
    return builtin(lambda *args, **kwargs: not_implemented(f"{name} in a Triton kernel"))


def __getattr__(name: str) -> Any:
    if name.startswith("sync_block") or name in ("index_select_simd", "sub_vec_id", "custom"):
        return gap(name)
    raise AttributeError(f"module 'triton.language.extra.cann.extension' has no attribute '{name}'")
