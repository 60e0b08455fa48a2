"""Device arguments. PyTorch looks for `_get_device_index` under this module's name."""

from typing import TypeAlias

import torch

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _stock

Device: TypeAlias = torch.device | str | int | None


def _get_device_index(device: Device, optional: bool = True, allow_cpu: bool = False) -> int:
    """The index that `device` names. No index means the current device, and the CPU is -1."""
    if isinstance(device, int):
        return device
    if device is not None:
        if not isinstance(device, str | _stock.device):
            raise TypeError(
                f"Expected a device, a string or an index, but got: {device!r}"
                + pta_error(ErrCode.TYPE)
            )
        device = _stock.device(device)
        if allow_cpu and device.type == "cpu":
            return -1
        if device.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}" + pta_error(ErrCode.VALUE))
        if device.index is not None:
            return device.index
    if not optional:
        raise ValueError(
            f"Expected a device with an index, but got: {device}" + pta_error(ErrCode.VALUE)
        )
    return _C.current_device()


def existing_index(device: Device) -> int:
    index = _get_device_index(device)
    if not 0 <= index < _C.device_count():
        raise AssertionError(
            f"Invalid device id {index}: the number of visible devices is {_C.device_count()}"
            + pta_error(ErrCode.VALUE)
        )
    return index
