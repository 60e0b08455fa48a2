"""Switches for PyTorch's deterministic algorithms."""

from typing import Any

import torch

from foothill.errors import ErrCode, not_implemented, pta_error
from foothill.npu import _stock

__all__ = [
    "_get_deterministic_level",
    "disable_deterministic_with_backward",
    "enable_deterministic_with_backward",
    "set_deterministic_level",
]

_level = 0


def set_deterministic_level(level: int) -> None:
    """0 is off. Levels 1 and 2 are both `torch.use_deterministic_algorithms(True)`."""
    global _level
    if not isinstance(level, int) or level not in range(4):
        raise RuntimeError(
            f"set_deterministic_level: level must be 0, 1, 2 or 3, but got {level!r}"
            + pta_error(ErrCode.VALUE)
        )
    if level == 3:
        not_implemented("deterministic level 3: a row's result may depend on the size of its batch")
    if bool(level) != _stock.are_deterministic_algorithms_enabled():
        _stock.use_deterministic_algorithms(bool(level))
    _level = level


def _get_deterministic_level() -> int:
    return max(_level, 1) if _stock.are_deterministic_algorithms_enabled() else 0


class _Switch(torch.autograd.Function):
    """Backward meets the two ends of a region in the other order, so it switches the other way."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, on: bool) -> torch.Tensor:
        context.on = on
        _stock.use_deterministic_algorithms(on)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        _stock.use_deterministic_algorithms(not context.on)
        return gradients[0], None


def enable_deterministic_with_backward(tensor: torch.Tensor) -> Any:
    """Begins a region that is deterministic in both passes. Go on with the result."""
    return _Switch.apply(tensor, True)


def disable_deterministic_with_backward(tensor: torch.Tensor) -> Any:
    return _Switch.apply(tensor, False)
