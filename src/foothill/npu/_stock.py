"""What `torch.npu` uses of PyTorch, bound when the device loads.

Programs point PyTorch's names at this package's, as in `torch.Event = torch.npu.Event`. A function
that looked such a name up when called would then call itself.
"""

from torch import (
    Event,
    Stream,
    Tensor,
    are_deterministic_algorithms_enabled,
    bfloat16,
    device,
    empty,
    float16,
    float32,
    get_autocast_dtype,
    is_autocast_enabled,
    set_autocast_dtype,
    set_autocast_enabled,
    uint8,
    use_deterministic_algorithms,
)
from torch._C import _accelerator_getDeviceStats as device_stats
from torch.accelerator import (
    current_stream,
    empty_cache,
    get_memory_info,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_device_index,
    set_stream,
    synchronize,
)

__all__ = [
    "Event", "Stream", "Tensor", "are_deterministic_algorithms_enabled", "bfloat16",
    "current_stream", "device", "device_stats", "empty", "empty_cache", "float16", "float32",
    "get_autocast_dtype", "get_memory_info", "is_autocast_enabled", "memory_stats",
    "reset_accumulated_memory_stats", "reset_peak_memory_stats", "set_autocast_dtype",
    "set_autocast_enabled", "set_device_index", "set_stream", "synchronize", "uint8",
    "use_deterministic_algorithms",
]  # fmt: skip
