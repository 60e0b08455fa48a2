"""Triton kernels that a compiled function launches on npu tensors."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch


def seen_by_dynamo(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def wrap(builder: Any, value: Any) -> Any:
        runtime = sys.modules.get("triton.runtime")
        if not runtime or not issubclass(type(value), runtime.JITFunction | runtime.Autotuner):
            return stock(builder, value)
        from torch._dynamo.guards import GuardBuilder
        from torch._dynamo.variables.functions import TritonKernelVariable

        builder.install_guards(GuardBuilder.ID_MATCH)
        return TritonKernelVariable(value, None, None, source=builder.source)

    return wrap


def with_known_writes(stock: Callable[..., list[str]]) -> Callable[..., list[str]]:
    @functools.wraps(stock)
    def get_mutated_tensors(
        kernel_idx: int, constant_args_idx: int, kwargs: dict[str, Any], *rest: Any
    ) -> list[str]:
        tensors = {name: value for name, value in kwargs.items() if torch.is_tensor(value)}
        if not any(tensor.device.type == "npu" for tensor in tensors.values()):
            return stock(kernel_idx, constant_args_idx, kwargs, *rest)
        from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

        from foothill.triton.writes import written_parameters

        kernel: Any = kernel_side_table.get_kernel(kernel_idx)
        written = written_parameters(getattr(kernel, "base_fn", kernel.fn))
        return [name for name in tensors if name in written]

    return get_mutated_tensors
