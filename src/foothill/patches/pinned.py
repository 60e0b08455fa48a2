"""Shows the race detector the reads and writes of pinned memory that pass no operator."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from foothill import _C

Method = Callable[..., Any]


def noting_the_read(tolist: Method) -> Method:
    @functools.wraps(tolist)
    def call(self: torch.Tensor) -> Any:
        if _C.is_watching_host():
            _C.note_tensor_read("tolist", self)
        return tolist(self)

    return call


def giving_watched_arrays(numpy: Method) -> Method:
    """Taking the array is no access: programs keep one for good, and use it between copies."""

    @functools.wraps(numpy)
    def call(self: torch.Tensor, *, force: bool = False) -> Any:
        array = numpy(self, force=force)
        if not _C.is_watched(self):
            return array
        from foothill.patches.pinned_array import PinnedArray

        return array.view(PinnedArray)

    return call


def noting_the_conversion(to_array: Method) -> Method:
    """NumPy makes a plain array of the result, whose later use cannot be seen."""

    @functools.wraps(to_array)
    def call(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if _C.is_watching_host():
            _C.note_tensor_read("numpy", self)
        return to_array(self, *args, **kwargs)

    return call
