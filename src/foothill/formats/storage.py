"""Keeps a private format's padding out of files and host copies, and the format in deep copies."""

import copy
import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.storage import TypedStorage, UntypedStorage

from foothill import _C

# torch.save tells storages apart by identity, so views of one must get the same slice of it.
_slices: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def as_bytes(storage: UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _needed_bytes(tensor: torch.Tensor) -> int:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.storage_offset() + last + 1) * tensor.itemsize


def is_freed(tensor: torch.Tensor) -> bool:
    """A storage can shrink under its tensors: FSDP frees its parameters so."""
    if tensor.device.type != "npu" or tensor.layout != torch.strided or tensor.is_nested:
        return False
    if not is_plain(tensor) or tensor.numel() == 0:
        return False
    return _needed_bytes(tensor) > tensor.untyped_storage().nbytes()


def check_not_freed(action: str, tensor: torch.Tensor) -> None:
    if is_freed(tensor):
        raise RuntimeError(
            f"{action}: a tensor of shape {list(tensor.shape)} needs {_needed_bytes(tensor)} bytes "
            f"of storage, but has {tensor.untyped_storage().nbytes()}: its storage was freed or "
            "shrunk"
        )


def is_plain(tensor: torch.Tensor) -> bool:
    """Not a fake tensor, nor another subclass that handles operators itself."""
    return not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)


def _unpadded(storage: UntypedStorage) -> UntypedStorage:
    if storage.device.type != "npu":
        return storage
    size = _C.unpadded_bytes(as_bytes(storage))
    if size == storage.nbytes():
        return storage
    part = _slices.get(storage._cdata)
    if part is None or (part.data_ptr(), part.nbytes()) != (storage.data_ptr(), size):
        part = _slices[storage._cdata] = storage[:size]
    return part


def without_padding(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: UntypedStorage, *args: Any) -> Any:
        return method(_unpadded(self), *args)

    return wrapper


def keeping_format(clone: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(clone)
    def wrapper(self: UntypedStorage) -> Any:
        if self.device.type != "npu":
            return clone(self)
        return torch.ops.foothill.clone_storage(as_bytes(self)).untyped_storage()

    return wrapper


def copying_as_freed(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def __deepcopy__(self: torch.Tensor, memo: dict[int, Any]) -> Any:
        if id(self) in memo or not is_freed(self):
            return stock(self, memo)
        if self.is_conj() or self.is_neg():
            check_not_freed("deepcopy", self)  # PyTorch would compute the copy's values.
        if isinstance(self, torch.nn.Parameter):  # PyTorch would clone it, which reads it.
            memo[id(self)] = type(self)(copy.deepcopy(self.data), self.requires_grad)
            return memo[id(self)]
        result = stock(self, memo)
        if is_plain(result):
            result.untyped_storage().resize_(self.untyped_storage().nbytes())
        return result

    return __deepcopy__


def saving_no_padding(reduce: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reduce)
    def wrapper(self: torch.Tensor, protocol: int) -> Any:
        check_not_freed("save", self)  # Loading would make up the missing bytes.
        rebuild, (first, *others) = reduce(self, protocol)
        if isinstance(first, TypedStorage):
            storage = _unpadded(first._untyped_storage)
            first = TypedStorage(wrap_storage=storage, dtype=first.dtype, _internal=True)
        elif isinstance(first, UntypedStorage):
            first = _unpadded(first)
        return rebuild, (first, *others)

    return wrapper


def _rebuild_npu_tensor(
    storage: TypedStorage,
    storage_offset: int,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    requires_grad: bool,
    backward_hooks: Any,
    npu_storage_info: bool | int,
) -> torch.Tensor:
    """Opens tensors in files of early torch_npu releases, which stored them as CPU data."""
    warnings.warn(
        "This file uses an old torch_npu format. Save it again to bring it up to date.",
        stacklevel=2,
    )
    tensor: torch.Tensor = torch._utils._rebuild_tensor(storage, storage_offset, size, stride)
    if not _mapped_to_cpu():
        tensor = tensor if tensor.device.type == "npu" else tensor.to("npu")
        if not isinstance(npu_storage_info, bool):
            tensor = torch.ops.npu.npu_format_cast(tensor, npu_storage_info)
    tensor._backward_hooks = backward_hooks
    return tensor.requires_grad_(requires_grad)


def _mapped_to_cpu() -> bool:
    location = getattr(torch.serialization._serialization_tls, "map_location", None)
    if isinstance(location, dict):
        location = location.get("cpu")
    return callable(location) or (location is not None and torch.device(location).type == "cpu")


_rebuild_npu_tensor.__module__ = "torch_npu.utils.storage"


def trust_old_checkpoints() -> None:
    torch.serialization.add_safe_globals([_rebuild_npu_tensor])
