"""Patches of what a whole process shares: its autograd engine, its workers, and its last words."""

import contextlib
import functools
import re
from collections.abc import Callable
from types import TracebackType
from typing import Any

import torch

from foothill import npu
from foothill.errors import ErrCode, unknown_error

ExceptHook = Callable[[type[BaseException], BaseException, TracebackType | None], object]


class CallingThreadEngine(torch._C._ImperativeEngine):
    """Keeps backward off device threads, which do not exist (see csrc/api/initialize.cpp).

    The switch is thread-local and on in every new thread, so it is set around each run.
    """

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return super().run_backward(*args, **kwargs)


def starting_the_device(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def start_workers(*args: Any, **kwargs: Any) -> None:
        if npu.is_available() and not npu.is_initialized() and not npu._is_in_bad_fork():
            npu._lazy_init()
        stock(*args, **kwargs)

    return start_workers


def marking_uncoded_exceptions(previous: ExceptHook) -> ExceptHook:
    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        previous(kind, error, traceback)
        line = unknown_error(ErrCode.EXCEPT).lstrip()
        if line and not re.search(r"\[ERROR\] .* ERR\d{5}", str(error)):
            with contextlib.suppress(OSError, ValueError):  # Standard output may be closed.
                print(line, flush=True)

    return excepthook
