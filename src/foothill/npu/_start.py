"""Starting the device on demand, which decides whether a forked child can use it."""

import multiprocessing.util
import os
from collections.abc import Callable
from typing import Any

import torch

_find_operator = torch._C._dispatch_find_schema_or_throw
_NO_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined)


def _bound(name: str) -> Callable[..., Any]:
    """A function of csrc/runtime/device/start.cpp, which no mode or profiler sees."""
    handle: Any = _find_operator(f"foothill_runtime::{name}", "")
    call = handle.redispatch_boxed
    return lambda *arguments: call(_NO_KEYS, *arguments)


_start_device = _bound("start_device")
_is_started = _bound("is_started")
_note_multiprocessing_fork = _bound("note_multiprocessing_fork")
is_in_bad_fork = _bound("is_in_bad_fork")
forget_fork = _bound("forget_fork")  # For tests, which fork to save imports.

_known_to_be_ours = False


def start(caller: str) -> None:
    global _known_to_be_ours
    if not _known_to_be_ours:
        _known_to_be_ours = _start_device(caller)


def is_started() -> bool:
    return _known_to_be_ours or bool(_is_started())


def _after_fork() -> None:
    global _known_to_be_ours
    _known_to_be_ours = False


os.register_at_fork(after_in_child=_after_fork)
# It keeps the entry for as long as its first argument lives.
multiprocessing.util.register_after_fork(_after_fork, lambda _: _note_multiprocessing_fork())
