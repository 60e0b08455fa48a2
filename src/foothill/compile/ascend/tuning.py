"""The functions of torchair that only tune a card's speed. They leave the program as it is."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Same = TypeVar("Same")
Scope = contextlib.AbstractContextManager[None]

logger = logging.getLogger("torchair")


def npu_stream_switch(
    stream_tag: str, stream_priority: int = 0, enable_inner_parallel: bool = True
) -> Scope:
    """The card's compiler orders these streams itself, by the flow of data."""
    return contextlib.nullcontext()


def npu_wait_tensor(self: torch.Tensor, dependency: torch.Tensor) -> torch.Tensor:
    return self


def record() -> torch.Tensor:
    """This and the next five order the streams of `npu_stream_switch`, which are all one here."""
    return torch.zeros(1, device="npu")


def wait(tensors: list[torch.Tensor]) -> None:
    pass


def npu_create_tagged_event(tag: str) -> torch.Event:
    return torch.Event("npu")


def npu_tagged_event_record(event: torch.Event) -> None:
    pass


def npu_tagged_event_wait(event: torch.Event) -> None:
    pass


def npu_record_tagged_stream(input: torch.Tensor, tagged_stream: str) -> None:
    pass


def super_kernel(scope: str, options: str = "") -> Scope:
    return contextlib.nullcontext()


def limit_core_num(op_aicore_num: int, op_vectorcore_num: int, stream: object = None) -> Scope:
    return contextlib.nullcontext()


def deterministic(level: int) -> Scope:
    """The same call always gives the same result here."""
    return contextlib.nullcontext()


def data_dump() -> Scope:
    """It narrows a dump, and nothing is dumped."""
    return contextlib.nullcontext()


def op_never_timeout(enable: bool = True) -> Scope:
    return contextlib.nullcontext()


def set_dim_gears(t: torch.Tensor, dim_gears: dict[int, list[int]]) -> None:
    """Each gear is a size to compile for, so the dimension must stay symbolic."""
    for dim in dim_gears:
        torch._dynamo.maybe_mark_dynamic(t, dim % t.dim())


def register_replacement(
    search_fn: Callable[..., Any], replace_fn: Callable[..., Any], *args: Any, **kwargs: Any
) -> None:
    """A replacement must compute what its pattern does, so the pattern runs."""


def register_fx_node_ge_converter(aten_op: Any) -> Callable[[Same], Same]:
    """The operator's own kernel runs."""
    return lambda converter: converter


def patch_for_hcom() -> None:
    """Dynamo traces collectives without it."""


def use_internal_format_weight(model: torch.nn.Module) -> None:
    """The weights keep their formats."""
