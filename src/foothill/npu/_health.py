"""Watching a card for faults and hangs. A device that is the host's memory has none of its own."""

import warnings

import torch.distributed as dist

from foothill.errors import ErrCode, pta_error
from foothill.npu import _start
from foothill.npu._utils import existing_index

__all__ = ["check_uce_in_memory", "set_op_timeout_ms", "stress_detect"]


def check_uce_in_memory(device_id: int) -> int:
    """0 says that no address has had an uncorrectable error."""
    _start.start("check_uce_in_memory")
    existing_index(device_id)
    return 0


def stress_detect(detect_type: str = "aic") -> int:
    """0 says that no fault was found, and 1 that the test could not run. Nothing is stressed."""
    if detect_type == "aic" or (detect_type == "hccs" and dist.is_initialized()):
        _start.start("stress_detect")
        return 0
    warnings.warn(
        "stress_detect: detect_type must be 'aic', or 'hccs' once there is a process group, but "
        f"got {detect_type!r}",
        stacklevel=2,
    )
    return 1


def set_op_timeout_ms(timeout: int) -> None:
    """A limit that suits a card's speed would only stop sound work here, so it has no effect."""
    if not isinstance(timeout, int) or timeout < 0:
        raise RuntimeError(
            f"set_op_timeout_ms: timeout must be an integer of at least 0, but got {timeout!r}"
            + pta_error(ErrCode.PARAM)
        )
