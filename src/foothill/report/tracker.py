"""The pytest plugin that tells the journals which test is running, and what it expects.

A refusal is expected only if its own error reaches `pytest.raises`, `assertRaises` or an xfail.
One that anything else caught on the way is a fault, even inside such a test.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import traceback
import unittest
from collections.abc import Generator, Iterator
from os import close, write
from os import open as open_descriptor  # Tests mock the attributes of `os`.
from types import FrameType
from typing import Any

import pytest

from foothill.report import outcomes, recording

# A child's environment has a limit, and a test's name may hold its parameters.
_LONGEST_NAME = 1000
# Every refusal has it.
_MARK = "\nEvidence: "
# A worker process's error comes back with its traceback as text.
_QUOTED_PLACE = re.compile(r'File "(.*)", line (\d+)')
_EARLIER_ERROR = "During handling of the above exception"


class Tracker:
    def __init__(self, config: pytest.Config) -> None:
        folder = os.environ[recording.VARIABLE]
        self._path = os.path.join(folder, os.urandom(8).hex() + outcomes.SUFFIX)
        self._test = ""
        self._log()  # Even a session in which nothing passes has its file.
        for block in (
            type(pytest.raises(Exception)),
            type(unittest.TestCase().assertRaises(Exception)),
        ):
            self._watch(block, config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """What a module meets as it is imported has the module for its test."""
        if not isinstance(collector, pytest.Module):
            yield
            return
        with self._running(collector.nodeid):
            if (outcome := (yield)).excinfo is None and outcome.get_result().passed:
                self._log()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        with self._running(item.nodeid):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        from _pytest.skipping import evaluate_xfail_marks

        xfail = None if item.config.getoption("runxfail") else evaluate_xfail_marks(item)
        wish = _wish(xfail.raises or Exception) if xfail else None
        recording.expect(wish)
        yield
        recording.stop_expecting(wish)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if (outcome := (yield)).excinfo:
            return
        report = outcome.get_result()
        if report.when == "call" and report.passed:
            self._log()
        elif report.skipped and hasattr(report, "wasxfail") and call.excinfo:
            error = call.excinfo.value
            # As in `except RuntimeError: pytest.xfail()`.
            is_imperative = isinstance(error, pytest.xfail.Exception)
            if record := _describe(error.__context__ if is_imperative else error, None):
                self._log(**record)

    @contextlib.contextmanager
    def _running(self, test: str) -> Iterator[None]:
        before, self._test = recording.current_test(), test[:_LONGEST_NAME].replace("\0", " ")
        recording.set_test(self._test)
        try:
            yield
        finally:
            self._test = before
            recording.set_test(before)

    def _watch(self, block: Any, config: pytest.Config) -> None:
        enter, leave = block.__enter__, block.__exit__

        def __enter__(this: Any) -> Any:
            this._foothill_wish = _wish(this)
            recording.expect(this._foothill_wish)
            return enter(this)

        def __exit__(this: Any, kind: Any, error: BaseException | None, trace: Any) -> Any:
            __tracebackhide__ = True
            recording.stop_expecting(getattr(this, "_foothill_wish", None))
            # First, because unittest clears the traceback.
            record = _describe(error, sys._getframe(1))
            if (is_caught := leave(this, kind, error, trace)) and record:
                self._log(**record)
            return is_caught

        def restore() -> None:
            block.__enter__, block.__exit__ = enter, leave

        block.__enter__, block.__exit__ = __enter__, __exit__
        config.add_cleanup(restore)

    def _log(self, **record: object) -> None:
        line = json.dumps({"test": self._test, **record}) + "\n"
        with contextlib.suppress(OSError):
            file = open_descriptor(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                write(file, line.encode())
            finally:
                close(file)


def _wish(expected: Any) -> recording.Wish:
    """The classes and the pattern of a block, under their names in each release, or of a mark."""

    def first(*names: str) -> Any:
        return next((vars(expected)[name] for name in names if name in vars(expected)), None)

    if isinstance(expected, (type, tuple)):
        return expected, re.compile("").search
    pattern = first("_match", "match", "match_expr", "expected_regex")
    classes = first("expected_exceptions", "expected_exception", "expected")
    return classes or Exception, re.compile(pattern or "").search


def _describe(error: BaseException | None, catcher: FrameType | None) -> dict[str, object]:
    """The error and its direct causes, if a refusal is among them."""
    frames: list[tuple[FrameType, int]] = []
    texts, seen = [], set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        text = "".join(traceback.format_exception_only(type(error), error))
        texts.append(text.rpartition(_EARLIER_ERROR)[2])
        frames += traceback.walk_tb(error.__traceback__)
        error = error.__cause__
    text = "\n".join(texts)
    if _MARK not in text:
        return {}
    if catcher:
        frames += traceback.walk_stack(catcher)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    places += [(file, int(line)) for file, line in _QUOTED_PLACE.findall(text)]
    return {"error": text, "places": places}
