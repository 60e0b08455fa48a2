"""Patches of tensors' Python methods."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from foothill.formats.storage import is_plain

Formatter = Callable[[torch.Tensor, int], str]


def printing_from_the_cpu(stock: Formatter) -> Formatter:
    @functools.wraps(stock)
    def tensor_str(tensor: torch.Tensor, indent: int) -> str:
        on_npu = tensor.device.type == "npu" and is_plain(tensor)
        return stock(tensor.cpu() if on_npu else tensor, indent)

    return tensor_str


def allowing(*names: str) -> Callable[[list[Any]], list[Any]]:
    """Extends the list of the methods that an uninitialised parameter or buffer has."""
    return lambda methods: [*methods, *(getattr(torch.Tensor, name) for name in names)]
