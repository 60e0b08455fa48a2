"""`torch.cuda` takes on the names of `torch.npu`."""

import sys
from types import ModuleType

import torch

from foothill import npu
from foothill.transfer.arguments import redirect

_TAKE_A_DEVICE = """
    can_device_access_peer current_stream default_stream get_device_capability get_device_name
    get_device_properties max_memory_allocated max_memory_reserved mem_get_info memory_allocated
    memory_reserved memory_stats memory_summary reset_max_memory_allocated reset_max_memory_cached
    reset_peak_memory_stats set_device set_per_process_memory_fraction synchronize
"""

# These support the npu themselves, and would take it for a GPU if they were told of one.
_KNOW_THE_NPU = ("torch", "transformers", "trl", "peft", "accelerate")


def adopt_npu_names() -> None:
    stock_is_available = torch.cuda.is_available

    def is_available() -> bool:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.partition(".")[0] in _KNOW_THE_NPU:
            return stock_is_available()
        return npu.is_available()

    _adopt(torch.cuda, npu)
    _adopt(torch.cuda.random, npu.random)
    _adopt(torch.cuda.amp, npu.amp)
    _adopt(torch.cuda.amp.autocast_mode, npu.amp.autocast_mode)
    _adopt(torch.cuda.amp.grad_scaler, npu.amp.grad_scaler)
    redirect(torch.cuda, _TAKE_A_DEVICE)
    redirect(npu.device, "__init__")
    vars(torch.cuda.amp.common)["amp_definitely_not_available"] = lambda: not npu.is_available()
    vars(torch.cuda).update(
        is_available=is_available,
        DoubleTensor=npu.FloatTensor,
        CUDAGraph=npu.NPUGraph,
        default_generators=npu.default_generators,
    )


def _adopt(target: ModuleType, source: ModuleType) -> None:
    for name in getattr(source, "__all__", vars(source)):
        value = getattr(source, name)
        if not name.startswith("_") and not isinstance(value, ModuleType):
            setattr(target, name, value)
