"""FSDP's `ShardedGradScaler` on the npu."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from foothill.npu import utils


def scaling_on_the_npu(initialize: Callable[..., None]) -> Callable[..., None]:
    """Wraps `__init__`, whose default of "cuda" would switch the scaler off."""

    @functools.wraps(initialize)
    def __init__(self: Any, device: str = "npu", *args: Any, **kwargs: Any) -> None:
        if device == "cuda" and not torch.backends.cuda.is_built():
            device = "npu"
        initialize(self, device, *args, **kwargs)

    return __init__


def heeding_the_overflow_flag(unscale_grads: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `_unscale_grads_`. Saturated gradients are finite, so only the flag shows overflow.

    Unscaling on the device reads it, but a rank's gradients may be offloaded, or it may have none.
    """

    @functools.wraps(unscale_grads)
    def _unscale_grads_(self: Any, *args: Any, **kwargs: Any) -> Any:
        found_inf = unscale_grads(self, *args, **kwargs)
        if self._scale.is_npu and not utils.is_support_inf_nan() and utils.get_npu_overflow_flag():
            utils.clear_npu_overflow_flag()
            next(iter(found_inf.values())).fill_(1)
        return found_inf

    return _unscale_grads_
