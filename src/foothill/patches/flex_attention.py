"""Lets `flex_attention` run on the npu, as PyTorch's unfused form of it."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

_KEYS: Any = torch._C.DispatchKey
_AUTOCAST = _KEYS.AutocastPrivateUse1


def install() -> None:
    from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward

    module: Any = sys.modules["torch.nn.attention.flex_attention"]
    stock = module._validate_device

    def _validate_device(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != "npu":
            stock(query, key, value)
        elif not query.device == key.device == value.device:
            raise ValueError(
                "flex_attention: query, key and value must share a device, but got "
                f"{query.device}, {key.device} and {value.device}"
            )

    module._validate_device = _validate_device

    for operator, casts in ((flex_attention, 3), (flex_attention_backward, 0)):
        if not operator.has_kernel_for_dispatch_key(_AUTOCAST):
            operator.py_impl(_AUTOCAST)(functools.partial(_with_autocast, operator, casts))


def _with_autocast(operator: Callable[..., Any], casts: int, *args: Any, **kwargs: Any) -> Any:
    """Casts the first arguments, and nothing inside the operator."""
    dtype = torch.get_autocast_dtype("npu")
    inputs = [tensor.to(dtype) for tensor in args[:casts]]
    keys = torch._C.DispatchKeySet(_AUTOCAST)
    with torch._C._ExcludeDispatchKeyGuard(keys):
        return operator(*inputs, *args[casts:], **kwargs)
