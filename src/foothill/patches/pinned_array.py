"""What `numpy()` gives for pinned memory while races are being detected."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils._pytree import tree_leaves, tree_map

from foothill import _C

# They give a view or a fact about the shape, and read no value.
_VIEWS = {
    *("array_split", "broadcast_to", "empty_like", "expand_dims", "flip", "full_like", "ndim"),
    *("may_share_memory", "moveaxis", "ones_like", "ravel", "reshape", "shape", "shares_memory"),
    *("size", "split", "squeeze", "swapaxes", "transpose", "zeros_like"),
}
_READING_METHODS = """
    __bool__ __complex__ __contains__ __copy__ __deepcopy__ __float__ __index__ __int__
    __reduce_ex__ __repr__ __str__ argmax argmin argpartition argsort astype choose compress copy
    dot dump dumps flatten item nonzero repeat searchsorted take tobytes tofile tolist
"""
_WRITING_THE_FIRST = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, PinnedArray) else value


def _note(op: str, values: Any, *, writes: bool) -> None:
    if not _C.is_watching_host():
        return
    for array in tree_leaves(values):
        if isinstance(array, np.ndarray):
            place = array.ctypes.data, array.shape, array.strides, array.itemsize
            _C.note_array_access(f"numpy's {op.strip('_')}", *place, writes)


def _selected(array: Any, key: Any) -> Any:
    """A view of the elements that the key selects. For indices and masks, all of them."""
    parts = key if isinstance(key, tuple) else (key,)
    basic = int, np.integer, slice, type(None), type(...)
    if not all(isinstance(part, basic) and not isinstance(part, bool) for part in parts):
        return array
    return _plain(array)[parts if any(part is ... for part in parts) else (*parts, ...)]


def _noting(name: str, *, writes: bool) -> Callable[..., Any]:
    @functools.wraps(getattr(np.ndarray, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        _note(name, self, writes=writes)
        return getattr(_plain(self), name)(*args, **kwargs)

    return method


class PinnedArray(np.ndarray[Any, Any]):
    """Views of it are of this class too. Whatever is computed from it is a plain array."""

    def __getitem__(self, key: Any) -> Any:
        result = _plain(self)[key]
        if isinstance(result, np.ndarray) and np.may_share_memory(result, _plain(self)):
            return result.view(PinnedArray)
        if _C.is_watching_host() and np.size(result):
            _note("getitem", _selected(self, key), writes=False)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        if _C.is_watching_host():
            _note("setitem", [value] * isinstance(value, PinnedArray), writes=False)
            _note("setitem", _selected(self, key), writes=True)
        _plain(self)[key] = value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outs = kwargs.get("out", ())
        _note(ufunc.__name__, inputs, writes=False)
        _note(ufunc.__name__, inputs[0] if method == "at" else outs, writes=True)
        result = getattr(ufunc, method)(*map(_plain, inputs), **tree_map(_plain, kwargs))
        return outs[0] if len(outs) == 1 else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = func.__name__
        if name not in _VIEWS:
            first = name in _WRITING_THE_FIRST
            _note(name, args[first:], writes=False)
            _note(name, [args[:first], kwargs.get("out")], writes=True)
        return super().__array_function__(func, types, args, kwargs)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))


for _name in _READING_METHODS.split():
    setattr(PinnedArray, _name, _noting(_name, writes=False))
for _name in ("fill", "partition", "put", "sort"):
    setattr(PinnedArray, _name, _noting(_name, writes=True))
