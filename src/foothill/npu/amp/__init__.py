"""Mixed precision. The operators' dtypes are listed in csrc/chips."""

from foothill.npu.amp.autocast_mode import autocast, custom_bwd, custom_fwd
from foothill.npu.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
