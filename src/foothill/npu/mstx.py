"""Marks and ranges for a profile. They appear in the trace as `record_function`'s do.

Streams and domains have no effect, except that each domain has its own stack of ranges.
"""

import collections
import contextlib
import functools
import itertools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from torch.autograd.profiler import record_function

__all__ = ["annotate", "mstx"]

Function = Callable[..., Any]

_ids = itertools.count(1)
_open: dict[int, contextlib.ExitStack] = {}


class _Pushed(threading.local):
    def __init__(self) -> None:
        self.by_domain: dict[str, list[int]] = collections.defaultdict(list)


_pushed = _Pushed()


class annotate:
    """A range, as a context or a decorator. The latter's default message is a function's name."""

    def __init__(self, message: str = "", stream: Any = None, domain: str = "default") -> None:
        self.message, self.stream, self.domain = message, stream, domain
        self._ids: list[int] = []

    def __enter__(self) -> "annotate":
        self._ids.append(mstx.range_start(self.message, self.stream, self.domain))
        return self

    def __exit__(self, *exception: object) -> None:
        mstx.range_end(self._ids.pop(), self.domain)

    def __call__(self, func: Function) -> Function:
        @functools.wraps(func)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            with annotate(self.message or func.__name__, self.stream, self.domain):
                return func(*args, **kwargs)

        return annotated


class mstx:
    """Bad arguments only warn, as with the real package."""

    annotate = annotate

    @staticmethod
    def mark(message: str, stream: Any = None, domain: str = "default") -> None:
        mstx.range_end(mstx.range_start(message, stream, domain))

    @staticmethod
    def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
        """The range's id, or 0 if it was not started."""
        if not (message and isinstance(message, str)):
            warnings.warn(f"mstx: the message must be some text, but got {message!r}", stacklevel=2)
            return 0
        range_id = next(_ids)
        _open.setdefault(range_id, contextlib.ExitStack()).enter_context(record_function(message))
        return range_id

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        if not isinstance(range_id, int):
            warnings.warn(f"mstx: range_id must be an int, but got {range_id!r}", stacklevel=2)
        elif started := _open.pop(range_id, None):
            started.close()

    @staticmethod
    def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
        """The range's depth, from 0, or -1 if it was not started."""
        if not (range_id := mstx.range_start(message, stream, domain)):
            return -1
        _pushed.by_domain[domain].append(range_id)
        return len(_pushed.by_domain[domain]) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """The depth of the range that it ended, or -1 if there was none."""
        if not (stack := _pushed.by_domain[domain]):
            return -1
        mstx.range_end(stack.pop())
        return len(stack)

    @staticmethod
    def mstx_range(
        message: str, stream: Any = None, domain: str = "default"
    ) -> Callable[[Function], Function]:
        return annotate(message, stream, domain)
