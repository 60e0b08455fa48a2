"""Private pools of device memory, and raw blocks from the cache."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from foothill import _C
from foothill.errors import ErrCode, not_implemented, pta_error
from foothill.npu import _snapshots, _start, _stock, streams
from foothill.npu._utils import Device, existing_index


class MemPool:
    """Segments that only its own tensors get, and that stay reserved for as long as it lives.

    `use_on_oom` and `no_split` are about fragmentation, which is not emulated.
    """

    def __init__(
        self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None:
            not_implemented("MemPool with an allocator, which would call the card's runtime")
        _start.start("MemPool")
        self.id = _C.new_pool_handle()
        self._use = _C.PoolUse(self.id)

    def use_count(self) -> int:
        return self._use.users()

    def snapshot(self) -> list[dict[str, Any]]:
        return _snapshots.memory_snapshot(self.id)


class _Chosen(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[int, _C.PoolUse | None] = {}

    def choose(self, device: int, use: _C.PoolUse | None) -> _C.PoolUse | None:
        """Returns the one before."""
        _C.allocate_in_thread_from(device, use)
        before, self.by_device[device] = self.by_device.get(device), use
        return before


_chosen = _Chosen()


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: Device = None) -> Iterator[None]:
    """A context in which this thread's tensors on the device come from the pool."""
    index = existing_index(device)
    before = _chosen.choose(index, _C.PoolUse(pool.id))
    try:
        yield
    finally:
        _chosen.choose(index, before)


_raw_blocks: dict[int, torch.Tensor] = {}


def caching_allocator_alloc(
    size: int, device: Device = None, stream: torch.Stream | int | None = None
) -> int:
    """The address of `size` bytes, which stay allocated until `caching_allocator_delete`."""
    if isinstance(stream, int):
        stream = streams.ExternalStream(stream)
    with streams.stream(stream):
        place = _stock.device("npu", existing_index(device))
        block = _stock.empty(size, dtype=_stock.uint8, device=place)
    _raw_blocks[block.data_ptr()] = block
    return block.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    if _raw_blocks.pop(mem_ptr, None) is None and mem_ptr != 0:
        raise RuntimeError(
            f"caching_allocator_delete: invalid device pointer {mem_ptr:#x}"
            + pta_error(ErrCode.PTR)
        )
