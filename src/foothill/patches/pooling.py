"""Gives the indices of max pooling on fake tensors the dtype that real ones have."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import CompileContext
from torch._ops import OpOverload

_WITH_INDICES = (
    "aten::max_pool2d_with_indices",
    "aten::max_pool3d_with_indices",
    "aten::adaptive_max_pool3d",
)


def with_cards_indices(mode: Any, op: OpOverload, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor's lowerings always give int64, so torch.compile keeps that while it traces."""
    if op.name() not in _WITH_INDICES or CompileContext.try_get() is not None:
        return kernel

    def own_kernel(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with mode:
            return op._op_dk(torch._C.DispatchKey.PrivateUse1, *args, **kwargs)

    return own_kernel
