"""The software version that Foothill reports, overflow checks, and aliases."""

import math
import re
import warnings

import torch

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _start, _stock
from foothill.npu._health import check_uce_in_memory, set_op_timeout_ms, stress_detect
from foothill.npu._utils import _get_device_index  # noqa: F401
from foothill.npu.devices import (
    current_blas_handle,
    current_device,
    device,
    device_of,
    get_soc_version,
    ipc_collect,
    is_bf16_supported,
    set_device,
    synchronize,
)
from foothill.npu.npu_config import finalize_dump, init_dump, set_dump
from foothill.npu.streams import (
    StreamContext,
    current_stream,
    default_stream,
    get_sync_debug_mode,
    set_stream,
    set_sync_debug_mode,
    stream,
)

__all__ = [
    "StreamContext",
    "check_uce_in_memory",
    "clear_npu_overflow_flag",
    "current_blas_handle",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_of",
    "finalize_dump",
    "get_cann_version",
    "get_npu_overflow_flag",
    "get_soc_version",
    "get_sync_debug_mode",
    "init_dump",
    "ipc_collect",
    "is_bf16_supported",
    "is_support_inf_nan",
    "npu_check_overflow",
    "set_device",
    "set_dump",
    "set_op_timeout_ms",
    "set_stream",
    "set_sync_debug_mode",
    "stream",
    "stress_detect",
    "synchronize",
]

CANN_VERSION = "9.1.0"


def get_cann_version(module: str = "CANN") -> str:
    """Every component of the vendor's toolkit reports the same version."""
    return CANN_VERSION


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    return _version_key(get_cann_version(module)) >= _version_key(version)


def _version_key(version: str) -> list[int]:
    """Orders 8.1.RC1 after 8.0.0 and before 8.1.0."""
    match = re.match(r"(\d+)\.(\d+)(?:\.(\D*)(\d+))?", version)
    if match is None:
        raise ValueError(f"a CANN version looks like 8.1.0 or 8.1.RC1, but got '{version}'")
    return [int(match[1]), int(match[2]), 0 if match[3] else 1, int(match[4] or 0)]


def is_support_inf_nan() -> bool:
    """False in saturation mode, where overflow gives the largest finite value and sets a flag."""
    _start.start("is_support_inf_nan")
    return not _C.saturates()


def get_npu_overflow_flag() -> bool:
    """Whether a result on the current device has saturated since the flag was cleared."""
    if is_support_inf_nan():
        raise RuntimeError(
            "Unsupported api when soc_version >= Ascend910B1, please use npu_check_overflow"
            + pta_error(ErrCode.NOT_SUPPORT)
        )
    return _C.overflow_flag(_C.current_device())


def clear_npu_overflow_flag() -> None:
    if is_support_inf_nan():
        warnings.warn(
            "clear_npu_overflow_flag does nothing on a chip that has inf and NaN.", stacklevel=2
        )
    else:
        _C.take_overflow_flag(_C.current_device())


def npu_check_overflow(grad: torch.Tensor | float) -> bool:
    """Whether a number, or a tensor's float32 sum, is infinite or NaN.

    In saturation mode, whether the current device's flag is set. Asking clears it.
    """
    if not is_support_inf_nan():
        return _C.take_overflow_flag(_C.current_device())
    total = grad.detach().float().sum().item() if isinstance(grad, _stock.Tensor) else grad
    return not math.isfinite(total)
