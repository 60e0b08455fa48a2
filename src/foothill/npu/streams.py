"""Streams and events. Operators finish before they return, so nothing here ever waits."""

import contextlib
from typing import Any

import torch

from foothill.npu._utils import Device, existing_index

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]


class Event(torch.Event):
    # PyTorch's elapsed_time rejects subclasses, so a plain event is recorded alongside.
    _clock: torch.Event

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> "Event":
        flags = {"enable_timing": enable_timing, "blocking": blocking, "interprocess": interprocess}
        event = super().__new__(cls, "npu", **flags)
        event._clock = torch.Event("npu", **flags)
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = current_stream() if stream is None else stream
        super().record(stream)
        self._clock.record(stream)

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds on the host's clock."""
        return self._clock.elapsed_time(getattr(end_event, "_clock", end_event))


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **identity: Any) -> "Stream":
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("npu", existing_index(device)), priority=priority)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    @property
    def npu_stream(self) -> int:
        """Stands in for the driver's handle: it tells streams apart, and points at nothing."""
        return self.device_index << 8 | self.stream_id


def _as_npu_stream(stream: torch.Stream, stream_id: int) -> Stream:
    return Stream(
        stream_id=stream_id, device_index=stream.device_index, device_type=stream.device_type
    )


def current_stream(device: Device = None) -> Stream:
    current = torch.accelerator.current_stream(existing_index(device))
    return _as_npu_stream(current, current.stream_id)


def default_stream(device: Device = None) -> Stream:
    return _as_npu_stream(current_stream(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext(contextlib.AbstractContextManager[None]):
    """A context in which `stream` and its device are current. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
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
    return False
