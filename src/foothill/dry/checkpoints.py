"""Stops a program that would save unknown values, and loads checkpoints by their shapes."""

import contextlib
import dataclasses
import functools
import inspect
import io
import os
import pickle
import zipfile
from collections.abc import Callable
from typing import Any

import torch
from torch.storage import TypedStorage, UntypedStorage

from foothill import _C, dry
from foothill.dry import files
from foothill.formats.storage import as_bytes

Function = Callable[..., Any]
_SAVE = "save unknown values to"


class _Survey(pickle.Pickler):
    """Finds the storages in an object as torch.save would, and copies none."""

    def __init__(self, saved: object) -> None:
        super().__init__(io.BytesIO(), pickle.HIGHEST_PROTOCOL, buffer_callback=lambda _: None)
        self.unknown_bytes = 0
        # A saver that cannot pickle it says so itself. One that can gets placeholders, and its file
        # is removed in the end.
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
            self.dump(saved)

    def persistent_id(self, obj: object) -> int | None:
        storage = obj._untyped_storage if isinstance(obj, TypedStorage) else obj
        if not isinstance(storage, UntypedStorage):
            return None
        if storage.device.type == "npu" and not _C.is_known(as_bytes(storage)):
            self.unknown_bytes += storage.nbytes()
        return 0


def _path_of(target: object) -> str:
    name = target if isinstance(target, str | os.PathLike) else getattr(target, "name", None)
    return os.path.realpath(name) if isinstance(name, str | os.PathLike) else ""


def guarding(values: int, target: int, *, native: bool = True) -> Callable[[Function], Function]:
    """Wraps a saver that has these two among its parameters. A native one opens files unseen."""

    def wrap(save: Function) -> Function:
        names = list(inspect.signature(save).parameters)

        @functools.wraps(save)
        def save_if_known(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            to = given.get(names[target])
            unknown = _Survey(given.get(names[values])).unknown_bytes
            if isinstance(to, io.BytesIO):  # As when a tensor is pickled for another rank.
                if unknown > _C.DRY_SMALL_BYTES:
                    dry.stop(f"{_SAVE} a buffer")
            elif unknown or dry.made_up_since(dry.folder()) is not None:
                # On the host, nothing tells what was computed from a placeholder.
                dry.stop(_SAVE if _path_of(to) else f"{_SAVE} a file", files.original(_path_of(to)))
            elif native and isinstance(to, str | os.PathLike):
                files.before_writing(to)
            return save(*args, **kwargs)

        return save_if_known

    return wrap


def stopping(save: Function) -> Function:
    """For savers of whole models, whose tensors are not surveyed."""

    @functools.wraps(save)
    def stop(*args: Any, **kwargs: Any) -> None:
        given = [*args, *kwargs.values()][1:]
        paths = (_path_of(getattr(each, "path", each)) for each in given)
        path = next(filter(None, paths), "")
        dry.stop("save a checkpoint to" if path else "save a checkpoint", path)

    return stop


def mapping_the_file(load: Function) -> Function:
    """A mapped storage is read only if it is copied, and a large one is not copied to the npu."""

    @functools.wraps(load)
    def load_mapped(f: Any, *args: Any, **kwargs: Any) -> Any:
        path = _path_of(f)
        is_whole_file = isinstance(f, str | os.PathLike) or (
            isinstance(f, io.BufferedReader) and f.seekable() and f.tell() == 0
        )
        # The program may write to a new file again, which would pull the mapped pages away.
        is_old = is_whole_file and os.path.isfile(path) and files.is_old(path)
        if is_old and zipfile.is_zipfile(path) and not path.endswith(".safetensors"):
            return load(path, *args, **kwargs | {"mmap": True})
        return load(f, *args, **kwargs)

    return load_mapped


def skipping_large_items(read_data: Function) -> Function:
    @functools.wraps(read_data)
    def read_small_items(reader: Any, plan: Any, planner: Any) -> Any:
        needed = []
        for item in plan.items:
            is_large = reader.storage_data[item.storage_index].length > 2 * _C.DRY_SMALL_BYTES
            is_tensor = item.type.name == "TENSOR"
            if is_large and is_tensor and (tensor := planner.resolve_tensor(item)).is_npu:
                _C.make_unknown(tensor)
                planner.commit_tensor(item, tensor)
            else:
                needed.append(item)
        return read_data(reader, dataclasses.replace(plan, items=needed), planner)

    return read_small_items


_HOST_BUDGET = 256 << 20
_initialised_bytes = 0


def sparing_the_host(initialise: Function) -> Function:
    """Most models are built on the host, and their large weights lose all values on the device."""

    @functools.wraps(initialise)
    def initialise_within_budget(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        global _initialised_bytes
        is_weight = type(tensor) is torch.nn.Parameter and tensor.is_cpu
        if is_weight and tensor.nbytes > _C.DRY_SMALL_BYTES:
            _initialised_bytes += tensor.nbytes
            if _initialised_bytes > _HOST_BUDGET:
                _C.note_placeholder("init", "a weight on the host is left as zeros")
                _C.make_unknown(tensor)
                return tensor
        return initialise(tensor, *args, **kwargs)

    return initialise_within_budget
