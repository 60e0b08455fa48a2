"""Limits on the cores that a device or stream may use. They are kept, and have no effect."""

import torch

from foothill.errors import ErrCode, pta_error
from foothill.npu._utils import Device, existing_index
from foothill.npu.devices import get_device_properties
from foothill.npu.streams import checked_stream

__all__ = [
    "get_device_limit",
    "get_stream_limit",
    "reset_stream_limit",
    "set_device_limit",
    "set_stream_limit",
]

Limit = dict[str, int]

_of_device: dict[int, Limit] = {}
_of_stream: dict[tuple[int, int], Limit] = {}


def set_device_limit(device: Device, cube_num: int = -1, vector_num: int = -1) -> None:
    """A count of -1 leaves that kind of core as it is."""
    index = existing_index(device)
    if index in _of_device:
        raise RuntimeError(
            f"set_device_limit can be called only once for device {index}"
            + pta_error(ErrCode.NOT_SUPPORT)
        )
    _of_device[index] = _changes(cube_num, vector_num)


def get_device_limit(device: Device) -> Limit:
    properties = get_device_properties(device)
    whole = _changes(properties.cube_core_num, properties.vector_core_num)
    return whole | _of_device.get(existing_index(device), {})


def set_stream_limit(stream: torch.Stream, cube_num: int = -1, vector_num: int = -1) -> None:
    _of_stream.setdefault(_key(stream), {}).update(_changes(cube_num, vector_num))


def reset_stream_limit(stream: torch.Stream) -> None:
    _of_stream.pop(_key(stream), None)


def get_stream_limit(stream: torch.Stream) -> Limit:
    own = _of_stream.get(_key(stream), {})
    return get_device_limit(stream.device_index) | own


def _changes(cube_num: int, vector_num: int) -> Limit:
    counts = {"cube_core_num": cube_num, "vector_core_num": vector_num}
    for kind, count in counts.items():
        if not isinstance(count, int) or count < -1:
            raise ValueError(
                f"{kind} must be a count or -1, but got {count!r}" + pta_error(ErrCode.VALUE)
            )
    return {kind: count for kind, count in counts.items() if count != -1}


def _key(stream: torch.Stream) -> tuple[int, int]:
    checked_stream("stream limit", stream)
    return stream.device_index, stream.stream_id
