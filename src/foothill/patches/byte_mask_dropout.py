"""The deprecated names under which `torch.nn` has the dropout of `torch_npu.contrib`."""

import importlib
import warnings
from types import ModuleType
from typing import Any

import torch


def install() -> None:
    _add(torch.nn, "DropoutWithByteMask", "torch_npu.contrib.module")
    _add(torch.nn.functional, "dropout_with_byte_mask", "torch_npu.contrib.function")


def _add(owner: ModuleType, name: str, home: str) -> None:
    def forward(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(f"{owner.__name__}.{name} is deprecated. Use {home}.{name}.", stacklevel=2)
        return getattr(importlib.import_module(home), name)(*args, **kwargs)

    forward.__name__ = forward.__qualname__ = name
    setattr(owner, name, forward)
