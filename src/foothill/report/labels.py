"""Tells the journal which tensors are parameters, gradients and optimizer state.

Most are known by where they are allocated (csrc/bindings/native/memory_use.cpp). These hooks find
the rest, and a label holds for the tensor's past too.
"""

import functools
from collections.abc import Iterable

import torch
from torch.nn.modules import module
from torch.optim.optimizer import register_optimizer_step_post_hook

from foothill import _C
from foothill.report.breakdown import Use


@functools.cache
def install() -> None:
    module.register_module_parameter_registration_hook(_on_registration)
    module.register_module_buffer_registration_hook(_on_registration)
    register_optimizer_step_post_hook(_after_step)


def _on_registration(owner: torch.nn.Module, name: str, tensor: torch.Tensor | None) -> None:
    if not torch.compiler.is_compiling():
        _label([tensor], Use.PARAMETERS)


def _after_step(optimizer: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    if torch.compiler.is_compiling():
        return
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    states = (state for state in optimizer.state.values() if isinstance(state, dict))
    _label((value for state in states for value in state.values()), Use.OPTIMIZER_STATE)
    _label((each.grad for each in parameters if each.is_leaf), Use.GRADIENTS)
    _label(parameters, Use.PARAMETERS)


def _label(values: Iterable[object], use: Use) -> None:
    # A DTensor's memory is that of its shard.
    tensors = (getattr(it, "_local_tensor", it) for it in values if isinstance(it, torch.Tensor))
    _C.label_memory(list(tensors), use.order)
