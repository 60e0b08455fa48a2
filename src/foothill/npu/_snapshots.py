"""Snapshots of device memory and its history, in the form that PyTorch's viewers read."""

import os
import pickle
import sys
from collections import deque
from pathlib import Path
from typing import Any

from foothill import _C
from foothill._files import write_whole
from foothill.errors import ErrCode, pta_error
from foothill.npu import _start
from foothill.npu._utils import Device
from foothill.npu.streams import stream_handle

Record = dict[str, Any]

_CONTEXTS = None, "state", "alloc", "all"
_max_entries = 0


def _record_memory_history(
    enabled: str | None = "all",
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    device: Device = None,
) -> None:
    """For all devices, as in the real package. The stacks are only ever Python's."""
    global _max_entries
    for name, value, choices in [
        ("enabled", enabled, (None, "state", "all")),
        ("context", context, _CONTEXTS),
        ("stacks", stacks, ("python", "all")),
    ]:
        if value not in choices:
            raise RuntimeError(
                f"_record_memory_history: {name} must be one of {choices}, but got {value!r}"
                + pta_error(ErrCode.NOT_SUPPORT)
            )
    _start.start("_record_memory_history")
    entries = max(max_entries, 1) if enabled == "all" else 0
    _C.record_memory_history(entries, _CONTEXTS.index(context) if enabled else 0)
    _max_entries = entries


def _snapshot(device: Device = None, augment_with_fx_traces: bool = False) -> Record:
    """Of all devices. Compiled code has the program's own lines already."""
    segments, events = _C.memory_snapshot()
    traces: list[deque[Record]] = [deque(maxlen=_max_entries) for _ in range(_C.device_count())]
    for event in events:
        event["stream"] = _handle(event)
        trace = traces[event.pop("device")]
        trace.append(event)
        if event["action"] == "free_requested":
            trace.append(event | {"action": "free_completed"})
    return {"segments": list(map(_with_totals, segments)), "device_traces": list(map(list, traces))}


def _handle(record: Record) -> int:
    return stream_handle(record["device"], record["stream"])


def _with_totals(segment: Record) -> Record:
    def total(key: str, *states: str) -> int:
        return sum(block[key] for block in segment["blocks"] if block["state"].startswith(states))

    return segment | {
        "stream": _handle(segment),
        "total_size": total("size", "active", "inactive"),
        "active_size": total("size", "active"),
        "allocated_size": total("size", "active_allocated"),
        "requested_size": total("requested_size", "active_allocated"),
        "frames": [],
    }


def memory_snapshot(mempool_id: tuple[int, int] | None = None) -> list[Record]:
    segments = map(_with_totals, _C.memory_snapshot()[0])
    return [it for it in segments if not mempool_id or it["segment_pool_id"] == tuple(mempool_id)]


def _dump_snapshot(
    filename: str | os.PathLike[str] = "dump_snapshot.pickle", augment_with_fx_traces: bool = False
) -> None:
    write_whole(Path(filename), pickle.dumps(_snapshot()))
