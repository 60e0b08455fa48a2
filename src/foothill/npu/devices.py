"""Counting, choosing and describing devices."""

import dataclasses
import os
import re
import uuid
from collections.abc import Callable
from typing import Any

import torch

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _start, _stock
from foothill.npu._utils import Device, _get_device_index, existing_index

__all__ = [
    "_is_in_bad_fork",
    "_lazy_call",
    "_lazy_init",
    "can_device_access_peer",
    "current_blas_handle",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_amp_supported_dtype",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_soc_version",
    "init",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_device",
    "synchronize",
]


def is_available() -> bool:
    return device_count() > 0


def device_count() -> int:
    return _C.device_count()


def init() -> None:
    """Starts the device, and fixes the set of visible ones. The first use does the same."""
    _start.start("init")
    _stock.current_stream(existing_index(None))


def is_initialized() -> bool:
    return _start.is_started()


def _lazy_init() -> None:
    """PyTorch calls this before it first touches the device."""
    _start.start("npu")


def _lazy_call(cb: Callable[[], object], **_: Any) -> None:
    cb()


def _is_in_bad_fork() -> bool:
    return bool(_start.is_in_bad_fork())


def current_device() -> int:
    _start.start("current_device")
    return _C.current_device()


def set_device(device: Device) -> None:
    """Chooses this thread's device. A negative index changes nothing."""
    index = _get_device_index(device)
    if index >= device_count():
        raise RuntimeError(
            f"set_device: Invalid device id {index}: the number of visible devices is "
            f"{device_count()} (FOOTHILL_DEVICES sets it)" + pta_error(ErrCode.VALUE)
        )
    if index >= 0:
        _start.start("set_device")
        _stock.set_device_index(index)


class device:
    """A context in which `device` is the current one. A negative index changes nothing."""

    def __init__(self, device: Device) -> None:
        self.idx = _get_device_index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _C.current_device()
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        if self.idx >= 0:
            set_device(self.prev_idx)


class device_of(device):
    """A context in which the device of a tensor or storage is current, if that is an npu."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device.index if obj.device.type == "npu" else -1)


def synchronize(device: Device = None) -> None:
    """Waits for asynchronous collectives. All else has finished already."""
    _start.start("synchronize")
    _stock.synchronize(existing_index(device))


def ipc_collect() -> None:
    """Memory that processes share is freed with its last user, so there is nothing to collect."""


def current_blas_handle() -> None:
    """A card has none."""


def can_device_access_peer(device_id: Device, peer_device_id: Device) -> bool:
    return existing_index(device_id) != existing_index(peer_device_id)


def get_device_name(device_name: Device = None) -> str:
    if device_name is None:  # The real package then asks for the current device.
        _start.start("get_device_name")
    existing_index(device_name)
    return _C.chip_name()


def get_soc_version() -> int:
    _start.start("get_soc_version")
    return _C.soc_version()


def is_bf16_supported(including_emulation: bool = False) -> bool:
    _start.start("is_bf16_supported")
    return _C.supports_bfloat16()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [_stock.float16, *([_stock.bfloat16] if is_bf16_supported() else []), _stock.float32]


def get_device_capability(device: Device = None) -> tuple[int, int] | None:
    """Cards have none, unless TORCH_NPU_DEVICE_CAPABILITY gives one for CUDA code to find."""
    existing_index(device)
    text = os.environ.get("TORCH_NPU_DEVICE_CAPABILITY")
    if not text:
        return None
    match = re.fullmatch(r"(\d+)\.(\d+)", text)
    if match is None:
        raise ValueError(
            f"TORCH_NPU_DEVICE_CAPABILITY must be 'major.minor', but got '{text}'"
            + pta_error(ErrCode.VALUE)
        )
    return int(match[1]), int(match[2])


@dataclasses.dataclass(frozen=True, repr=False)
class _NPUDeviceProperties:
    name: str
    total_memory: int
    uuid: uuid.UUID
    # No source gives these for each chip. They are nominal, and the same for all.
    cube_core_num: int = 24
    vector_core_num: int = 48
    L2_cache_size: int = 192 << 20
    multi_processor_count: int = 48
    # Present for the sake of CUDA code.
    major: None = None
    minor: None = None
    is_multi_gpu_board: None = None
    is_integrated: None = None
    max_threads_per_multi_processor: None = None
    warp_size: None = None
    regs_per_multiprocessor: None = None
    gcnArchName: None = None

    def __repr__(self) -> str:
        return (
            f"_NPUDeviceProperties(name='{self.name}', total_memory={self.total_memory >> 20}MB, "
            f"cube_core_num={self.cube_core_num}, vector_core_num={self.vector_core_num}, "
            f"uuid={self.uuid}, L2_cache_size={self.L2_cache_size >> 20}MB)"
        )


def get_device_properties(device_name: Device = None) -> _NPUDeviceProperties:
    _start.start("get_device_properties")
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"foothill npu:{existing_index(device_name)}")
    return _NPUDeviceProperties(_C.chip_name(), _C.device_memory(), identity)
