"""Hands npu tensors to other processes, and to other libraries through DLPack."""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils import dlpack

from foothill import _C
from foothill.formats.storage import as_bytes, check_not_freed


def register_reducer() -> None:
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _reduce_tensor)


def sharing_npu_memory(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def share_memory_(self: torch.UntypedStorage) -> Any:
        if self.device.type != "npu":
            return stock(self)
        if self.nbytes() and not hasattr(self, "_shared_host"):
            _use_shared_memory(self, torch.UntypedStorage._new_shared(self.nbytes()).copy_(self))
        return self

    return share_memory_


def _use_shared_memory(storage: Any, host: torch.UntypedStorage) -> Any:
    _C.use_shared_memory(as_bytes(storage), as_bytes(host))
    storage._shared_host = host
    return storage


def _rebuild_shared_storage(host: torch.UntypedStorage, index: int) -> Any:
    return _use_shared_memory(torch.empty(0, device=f"npu:{index}").untyped_storage(), host)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    check_not_freed("send", tensor)  # The receiver would make up the missing bytes.
    return reductions.reduce_tensor(tensor)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """Sends a copy unless asked to share, so the receiver can outlive the sender."""
    if storage.device.type != "npu":
        return reductions.reduce_storage(storage)
    if hasattr(storage, "_shared_host"):
        return _rebuild_shared_storage, (storage._shared_host, storage.device.index)
    data = bytearray(storage.nbytes())
    if data:
        torch.frombuffer(data, dtype=torch.uint8).untyped_storage().copy_(storage)
    return _rebuild_storage, (data, storage.device.index)


def _rebuild_storage(data: bytearray, index: int) -> torch.UntypedStorage:
    storage = torch.empty(len(data), dtype=torch.uint8, device=f"npu:{index}").untyped_storage()
    if data:
        storage.copy_(torch.frombuffer(data, dtype=torch.uint8).untyped_storage())
    return storage


def refusing_freed_tensors(export: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(export)
    def to_dlpack(data: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, torch.Tensor):
            check_not_freed("to_dlpack", data)
        return export(data, *args, **kwargs)

    return to_dlpack


def knowing_the_npu(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def __dlpack_device__(self: torch.Tensor) -> Any:
        if self.device.type == "npu":
            return dlpack.DLDeviceType.kDLExtDev, self.device.index
        return stock(self)

    return __dlpack_device__
