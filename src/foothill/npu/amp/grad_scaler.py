import torch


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

    def update(self, new_scale: float | torch.Tensor | None = None) -> None:
        if new_scale is None and not self._dynamic:
            new_scale = self.get_scale()
        super().update(new_scale)
