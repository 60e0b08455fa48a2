"""Each device's memory statistics, cache and limit."""

from typing import Any

from foothill import _C
from foothill.errors import ErrCode, pta_error
from foothill.npu import _start, _stock
from foothill.npu._utils import Device, existing_index

__all__ = [
    "empty_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "host_empty_cache",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]


def empty_cache() -> None:
    """Returns every segment that holds no tensor to the system."""
    _stock.empty_cache()


def host_empty_cache() -> None:
    """Pinned memory goes back to the system as soon as it is freed, so there is nothing to do."""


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
