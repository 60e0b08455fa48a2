"""The rule by which the CUDA devices among a call's arguments become npu ones."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from foothill import _C

_CUDA = re.compile(r"cuda(:\d+)?")
_DEVICE_KEYWORDS = ("device", "device_type", "map_location", "device_id")
_TAKE_AN_INDEX = ("to", "to_empty")
_TAKE_A_PATH = ("load", "from_file")


def on_npu(value: Any, *, indices: bool = False) -> Any:
    if isinstance(value, str):
        return "npu" + value[4:] if _CUDA.fullmatch(value) else value
    if isinstance(value, torch.device):
        return torch.device("npu", value.index) if value.type == "cuda" else value
    if isinstance(value, dict):
        # A map_location. Its CUDA keys stay as well, for checkpoints that a GPU wrote.
        return {place: on_npu(item) for key, item in value.items() for place in (key, on_npu(key))}
    return f"npu:{value}" if indices and type(value) is int and value >= 0 else value


def redirected(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    name = name or getattr(function, "__name__", "")
    positional_indices = name in _TAKE_AN_INDEX
    takes_a_path = name in _TAKE_A_PATH

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if takes_a_path and args and isinstance(args[0], str) and "cuda" in args[0]:
            _C.apply_rule("transfer_rewrites_paths", name, "")
        for key in _DEVICE_KEYWORDS:
            if key in kwargs:
                kwargs[key] = on_npu(kwargs[key], indices=True)
        ids = kwargs.get("device_ids")
        if isinstance(ids, list | tuple):
            kwargs["device_ids"] = type(ids)(on_npu(item, indices=True) for item in ids)
        return function(*[on_npu(value, indices=positional_indices) for value in args], **kwargs)

    return call


def redirect(owner: Any, names: str) -> None:
    """Applies the rule to those of the names that this version of PyTorch has."""
    for name in names.split():
        if hasattr(owner, name):
            setattr(owner, name, redirected(getattr(owner, name), name))


def redirected_type(stock: type) -> type:
    """For a built-in type, whose constructor cannot be changed. Instances stay the stock type's."""
    construct = redirected(stock.__new__)

    class Recognising(type(stock)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return issubclass(type(value), cls)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, stock) if cls is stand_in else super().__subclasscheck__(other)

    def create(cls: type, *args: Any, **kwargs: Any) -> Any:
        return construct(stock if cls is stand_in else cls, *args, **kwargs)

    stand_in: type = Recognising(
        stock.__name__, (stock,), {"__new__": create, "__module__": "torch"}
    )
    return stand_in
