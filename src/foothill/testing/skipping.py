"""Skips that are decided when a test runs, not when its file is imported."""

import functools
import unittest
from collections.abc import Callable
from typing import Any

Decorator = Callable[[Any], Any]


def skip_when(reason: Callable[[], str | None]) -> Decorator:
    """Decorates a test, or a class of them. `reason` gives None to let it run."""

    def decorate(test: Any) -> Any:
        if isinstance(test, type):
            test.setUp = decorate(test.setUp)  # type: ignore[attr-defined]
            return test

        @functools.wraps(test)
        def run_or_skip(*args: Any, **kwargs: Any) -> Any:
            if text := reason():
                raise unittest.SkipTest(text)
            return test(*args, **kwargs)

        return run_or_skip

    return decorate
