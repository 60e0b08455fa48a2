"""Ends a dry run after its optimizer steps."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from foothill import dry

_taken: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
_rounds = 0


def count() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def enrolling(initialise: Callable[..., None]) -> Callable[..., None]:
    """So that a second optimizer gets to make its state, even in a run of one step."""

    @functools.wraps(initialise)
    def __init__(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        _taken[self] = 0

    return __init__


def _before_step(optimizer: Optimizer, *_: object) -> None:
    if _taken.get(optimizer, 0) >= int(os.environ[dry.STEPS]):  # Another one steps less often.
        dry.end()


def _after_step(optimizer: Optimizer, *_: object) -> None:
    global _rounds
    _taken[optimizer] = _taken.get(optimizer, 0) + 1
    if _taken[optimizer] > _rounds:
        _rounds = _taken[optimizer]
        dry.log("step", _rounds)
    if min(_taken.values()) >= int(os.environ[dry.STEPS]):
        dry.end()
