from typing import Any

import torch
from torch.amp.grad_scaler import OptState

from foothill import _C


class GradScaler(torch.amp.GradScaler):
    """PyTorch's scaler with Ascend's extra argument: unless `dynamic`, the scale stays as set."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def unscale_(self, optimizer: torch.optim.Optimizer) -> None:
        """As PyTorch's, but without its step through float64, which the card would warn of."""
        scale = self._scale if self._enabled else None
        if scale is None or self._per_optimizer_states[id(optimizer)]["stage"] != OptState.READY:
            super().unscale_(optimizer)  # Does nothing, or explains the misuse.
            return
        fused = hasattr(optimizer, "is_fused_optimizer")
        found_inf = self._unscale_grads_(
            optimizer, scale.reciprocal(), torch.zeros_like(scale), allow_fp16=fused
        )
        self._per_optimizer_states[id(optimizer)].update(
            found_inf_per_device=found_inf, stage=OptState.UNSCALED
        )

    def update(self, new_scale: float | torch.Tensor | None = None) -> None:
        if new_scale is None and not self._dynamic:
            new_scale = self.get_scale()
        super().update(new_scale)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"dynamic": self._dynamic} if self._enabled else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", self._dynamic)

    @staticmethod
    def get_npu_overflow_flag() -> bool:
        return _C.overflow_flag(_C.current_device())

    @staticmethod
    def clear_npu_overflow_flag() -> None:
        _C.take_overflow_flag(_C.current_device())
