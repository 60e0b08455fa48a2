"""Each device's memory statistics, cache and limit."""

from collections import OrderedDict
from typing import Any

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _start, _stock
from foothill.npu._pools import (
    MemPool,
    caching_allocator_alloc,
    caching_allocator_delete,
    use_mem_pool,
)
from foothill.npu._snapshots import (  # noqa: F401
    _dump_snapshot,
    _record_memory_history,
    _snapshot,
    memory_snapshot,
)
from foothill.npu._utils import Device, existing_index

__all__ = [
    "MemPool",
    "caching_allocator_alloc",
    "caching_allocator_delete",
    "empty_cache",
    "empty_virt_addr_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "host_empty_cache",
    "host_memory_stats",
    "host_memory_stats_as_nested_dict",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_snapshot",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_host_memory_stats",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_host_memory_stats",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
    "use_mem_pool",
]


def empty_cache() -> None:
    """Gives up every segment that holds no tensor."""
    _stock.empty_cache()


def empty_virt_addr_cache() -> None:
    """On a card it gives back addresses and keeps their memory, which no statistic shows."""


def _set_allocator_settings(settings: str) -> None:
    """Changes those keys of PYTORCH_NPU_ALLOC_CONF that a running program may set."""
    _C.set_allocator_settings(settings)


def host_empty_cache() -> None:
    """Pinned memory goes back to the system as soon as it is freed, so there is nothing to do."""


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    """Of pinned memory. None is cached, so all that is allocated is active. Times are not kept."""
    blocks, sizes = _C.pinned_stats()
    untimed = dict.fromkeys(["total", "max", "min", "count", "avg"], 0)
    return {
        "num_host_alloc": blocks["allocated"],
        "num_host_free": blocks["freed"],
        "allocations": blocks,
        "active_requests": dict(blocks),
        "allocated_bytes": sizes,
        "active_bytes": dict(sizes),
        "host_alloc_time": untimed,
        "host_free_time": dict(untimed),
    }


def host_memory_stats() -> dict[str, int]:
    flat: dict[str, int] = {}
    for name, value in host_memory_stats_as_nested_dict().items():
        nested = isinstance(value, dict)
        flat |= {f"{name}.{key}": value[key] for key in value} if nested else {name: value}
    return OrderedDict(sorted(flat.items()))


def reset_peak_host_memory_stats() -> None:
    _C.reset_peak_pinned_stats()


def reset_accumulated_host_memory_stats() -> None:
    _C.reset_accumulated_pinned_stats()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that are not reserved, and the device's capacity."""
    _start.start("mem_get_info")
    return _stock.get_memory_info(existing_index(device))


def memory_stats(device: Device = None) -> dict[str, Any]:
    return _stock.memory_stats(existing_index(device))


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    return _stock.device_stats(existing_index(device))


def memory_allocated(device: Device = None) -> int:
    return _total("allocated_bytes", "current", device)


def max_memory_allocated(device: Device = None) -> int:
    return _total("allocated_bytes", "peak", device)


def memory_reserved(device: Device = None) -> int:
    return _total("reserved_bytes", "current", device)


def max_memory_reserved(device: Device = None) -> int:
    return _total("reserved_bytes", "peak", device)


def _total(statistic: str, moment: str, device: Device) -> int:
    return int(memory_stats_as_nested_dict(device)[statistic]["all"][moment])


def reset_peak_memory_stats(device: Device = None) -> None:
    _stock.reset_peak_memory_stats(existing_index(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    _stock.reset_accumulated_memory_stats(existing_index(device))


memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_peak_memory_stats
reset_max_memory_cached = reset_peak_memory_stats


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    _start.start("set_per_process_memory_fraction")
    if not isinstance(fraction, float):
        raise TypeError(f"fraction must be a float, but got {fraction!r}" + pta_error(ErrCode.TYPE))
    if not 0 <= fraction <= 1:
        raise ValueError(
            f"fraction must be from 0 to 1, but got {fraction}" + pta_error(ErrCode.VALUE)
        )
    _C.set_memory_fraction(existing_index(device), fraction)


def get_per_process_memory_fraction(device: Device = None) -> float:
    _start.start("get_per_process_memory_fraction")
    return _C.memory_fraction(existing_index(device))


def get_allocator_backend() -> str:
    return "native"


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """A table of the statistics. Unless abbreviated, it also splits them by pool."""
    stats = memory_stats_as_nested_dict(device)
    moments = ("current", "peak", "allocated", "freed")
    lines = [
        f"PyTorch NPU memory summary, device ID {existing_index(device)}; "
        f"OOMs: {stats['num_ooms']}",
        " " * 24 + "".join(f"{moment:>16}" for moment in moments),
    ]
    for key, title in {
        "allocated_bytes": "Allocated memory (B)",
        "reserved_bytes": "Reserved memory (B)",
        "allocation": "Allocations",
        "segment": "Segments",
    }.items():
        rows = {"all": title}
        if not abbreviated:
            rows |= {"large_pool": "  from large pool", "small_pool": "  from small pool"}
        for pool, label in rows.items():
            values = "".join(f"{stats[key][pool][moment]:>16,}" for moment in moments)
            lines.append(f"{label:<24}{values}")
    return "\n".join(lines) + "\n"
