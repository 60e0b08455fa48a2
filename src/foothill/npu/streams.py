"""Streams and events. Their order is kept in csrc/runtime/streams."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from foothill import _C
from foothill.errors import ErrCode, not_implemented, pta_error
from foothill.npu import _start, _stock
from foothill.npu._utils import Device, existing_index

__all__ = [
    "Event",
    "ExternalEvent",
    "ExternalStream",
    "Stream",
    "StreamContext",
    "SyncLaunchStream",
    "_launch_host_func",
    "_sleep",
    "_subscribe_report",
    "_unsubscribe_report",
    "current_stream",
    "default_stream",
    "get_sync_debug_mode",
    "is_current_stream_capturing",
    "set_stream",
    "set_sync_debug_mode",
    "stream",
]

_LAST_STREAM = 64  # The default one, and a pool of 32 for each of two priorities.


def checked_stream(caller: str, stream: object) -> torch.Stream:
    """PyTorch's streams and events take any object's memory for that of a stream."""
    if not isinstance(stream, _stock.Stream):
        raise TypeError(
            f"{caller}: Expected a stream, but got {stream!r}" + pta_error(ErrCode.TYPE)
        )
    if stream.device.type != "npu":
        raise ValueError(
            f"{caller}: Expected an npu stream, but got {stream!r}" + pta_error(ErrCode.VALUE)
        )
    return stream


def stream_handle(device_index: int, stream_id: int) -> int:
    return device_index << 8 | stream_id


def _given_or_current(caller: str, stream: torch.Stream | None) -> torch.Stream:
    return current_stream() if stream is None else checked_stream(caller, stream)


class Event(torch.Event):
    # PyTorch's elapsed_time rejects subclasses, so a plain event is recorded alongside.
    _clock: torch.Event
    _is_timed: bool
    _recorded_at: int | None = None

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> "Event":
        if enable_timing and interprocess:
            raise RuntimeError(
                "Event: an interprocess event cannot have enable_timing"
                + pta_error(ErrCode.NOT_SUPPORT)
            )
        flags = {"enable_timing": enable_timing, "blocking": blocking, "interprocess": interprocess}
        event = super().__new__(cls, "npu", **flags)
        event._clock = _stock.Event("npu", **flags)
        event._is_timed = enable_timing
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = _given_or_current("Event.record", stream)
        super().record(stream)
        self._clock.record(stream)
        self._recorded_at = time.monotonic_ns() // 1000

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(_given_or_current("Event.wait", stream))

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds on the host's clock."""
        if not isinstance(end_event, _stock.Event):
            raise TypeError(
                f"Event.elapsed_time: Expected an event, but got {end_event!r}"
                + pta_error(ErrCode.TYPE)
            )
        end = end_event._clock if isinstance(end_event, Event) else end_event
        return self._clock.elapsed_time(end)

    def recorded_time(self) -> int:
        """Microseconds on the host's clock, when `record` was called."""
        if not self._is_timed or self._recorded_at is None:
            raise RuntimeError(
                "Event.recorded_time: the event must have enable_timing, and have been recorded"
                + pta_error(ErrCode.INTERNAL)
            )
        self.synchronize()
        return self._recorded_at

    def ipc_handle(self) -> NoReturn:
        not_implemented("events that processes share")

    @classmethod
    def from_ipc_handle(cls, device: Device, handle: bytes) -> NoReturn:
        not_implemented("events that processes share")


class ExternalEvent:
    """A flag on the device. Its wait may come before its record, and clears it again."""

    def __init__(self) -> None:
        self._flag = _C.ExternalEvent()

    def record(self, stream: torch.Stream | None = None) -> None:
        self._flag.record(_given_or_current("ExternalEvent.record", stream))

    def wait(self, stream: torch.Stream | None = None) -> None:
        self._flag.wait(_given_or_current("ExternalEvent.wait", stream))

    def reset(self, stream: torch.Stream | None = None) -> None:
        """The wait has already cleared the flag."""
        _given_or_current("ExternalEvent.reset", stream)

    def query(self) -> bool:
        return self._flag.query()

    def synchronize(self) -> None:
        self._flag.synchronize()


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **identity: Any) -> "Stream":
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, _stock.device("npu", existing_index(device)), priority=priority)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: torch.Event) -> None:
        """As with the real package, any object that has `wait(stream)` will do."""
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        self.wait_event(stream.record_event())

    def set_data_preprocess_stream(self, is_data_preprocess_stream: bool = False) -> None:
        """It only tunes a card's queues."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _stock.Stream) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = _stock.Stream.__hash__

    @property
    def npu_stream(self) -> int:
        """Stands in for the driver's handle: it tells streams apart, and points at nothing."""
        return stream_handle(self.device_index, self.stream_id)


class SyncLaunchStream(Stream):
    """On a card it skips the host's queue, which changes no order."""


class ExternalStream(Stream):
    """The stream whose `npu_stream` this is. Only Foothill can have made one."""

    def __new__(cls, stream_ptr: int, device: Device = None) -> "ExternalStream":
        index, stream_id = divmod(stream_ptr, 256)
        if index not in range(_C.device_count()) or stream_id > _LAST_STREAM:
            not_implemented("ExternalStream of a stream that the card's runtime made")
        if device is not None and existing_index(device) != index:
            raise ValueError(
                f"ExternalStream: the stream is on npu:{index}, but device is {device}"
                + pta_error(ErrCode.VALUE)
            )
        device_type = current_stream(index).device_type
        identity = {"stream_id": stream_id, "device_index": index, "device_type": device_type}
        return _stock.Stream.__new__(cls, **identity)


def _as_npu_stream(stream: torch.Stream, stream_id: int) -> Stream:
    return Stream(
        stream_id=stream_id, device_index=stream.device_index, device_type=stream.device_type
    )


def current_stream(device: Device = None) -> Stream:
    _start.start("current_stream")
    current = _stock.current_stream(existing_index(device))
    return _as_npu_stream(current, current.stream_id)


def default_stream(device: Device = None) -> Stream:
    return _as_npu_stream(current_stream(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        _stock.set_stream(checked_stream("set_stream", stream))


class StreamContext(contextlib.AbstractContextManager[None]):
    """A context in which a stream and its device are current. None changes nothing."""

    def __init__(self, stream_ctx: torch.Stream | None) -> None:
        self.stream = None if stream_ctx is None else checked_stream("stream", stream_ctx)
        self._to_restore: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._to_restore.append((current_stream(self.stream.device), current_stream()))
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            for previous in self._to_restore.pop():
                set_stream(previous)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    return _C.devices_in_use() and _C.is_capturing(_stock.current_stream())


# As torch.compiler.assume_constant_result would, which imports Dynamo.
vars(is_current_stream_capturing)["_dynamo_marked_constant"] = True


def _launch_host_func(op_stream: torch.Stream, fn: Callable[[Any], object], user_data: Any) -> None:
    """Calls `fn(user_data)` in the stream's order, and again in each replay of its graph."""
    with StreamContext(op_stream):
        _C.launch_generated(lambda: fn(user_data), "_launch_host_func", "")


def _subscribe_report(op_stream: torch.Stream) -> None:
    """Host functions need no thread of their own here."""
    checked_stream("_subscribe_report", op_stream)


_unsubscribe_report = _subscribe_report


def _sleep(cycles: int) -> None:
    """Tests use it to bring out a race, which is found here whatever the timing."""


_SYNC_DEBUG_MODES = "default", "warn", "error"


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """Warns or raises whenever the host waits for a stream, as it does for `item()`."""
    if debug_mode not in (*_SYNC_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(
            f"invalid value of debug_mode: it must be 0, 1, 2 or one of {_SYNC_DEBUG_MODES}, but "
            f"got {debug_mode!r}" + pta_error(ErrCode.PARAM)
        )
    named = isinstance(debug_mode, str)
    _C.set_sync_debug_mode(_SYNC_DEBUG_MODES.index(debug_mode) if named else int(debug_mode))


def get_sync_debug_mode() -> int:
    return _C.sync_debug_mode()


def erase_stream(tensor: torch.Tensor, stream: torch.Stream) -> None:
    """Takes back a `record_stream`, if the stream that allocated the tensor is current."""
    _C.erase_stream(tensor, checked_stream("erase_stream", stream))
