"""Shows the race detector the reads and writes of pinned memory that pass no operator."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from foothill import _C

Method = Callable[..., Any]


def noting_the_read(label: str, stock: Method) -> Method:
    @functools.wraps(stock)
    def call(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if _C.is_watching_host():
            _C.note_tensor_read(label, self)
        return stock(self, *args, **kwargs)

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
