"""Patches of the Python functions of `torch.distributed`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from foothill import _C


def without_group_dst(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def gather(*args: Any, **kwargs: Any) -> Any:
        if "group_dst" in kwargs:
            _C.apply_rule("gather_group_dst", stock.__name__, f"group_dst={kwargs['group_dst']}")
        return stock(*args, **kwargs)

    return gather


def scattering_over_hccl(stock: Callable[..., Any]) -> Any:
    @functools.wraps(stock)
    def backward(ctx: Any, grad_output: torch.Tensor) -> Any:
        if dist.get_backend(ctx.group) != "hccl":
            return stock(ctx, grad_output)
        rows = len(grad_output) // dist.get_world_size(ctx.group)
        own = grad_output.new_empty(rows, *grad_output.shape[1:])
        group: Any = ctx.group or dist.group.WORLD
        group._reduce_scatter_base(own, grad_output).wait()
        return None, own, None

    return staticmethod(backward)
