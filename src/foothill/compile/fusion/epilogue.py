"""The calls after a product that its kernel can make too: a residual sum and an activation."""

import dataclasses
import math
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload
from torch.fx import Node

from foothill.compile.fusion.calls import (
    are_numbers,
    example,
    has_shape,
    is_npu_tensor,
    match,
    name_of,
    sole_user,
)
from foothill.compile.fusion.rewriter import Rewriter

ACTIVATIONS = "relu relu_ relu6 hardtanh hardtanh_ leaky_relu leaky_relu_ silu hardswish gelu"

Changes = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layer:
    """A fused operator's arguments, under its schema's names. The defaults do nothing."""

    input: Node
    weight: Node | None = None
    bias: Node | None = None
    residual: Node | None = None
    residual_last: bool = False
    activation: str = "clamp"
    low: float = -math.inf
    high: float = math.inf

    def activates(self) -> bool:
        return (self.activation, self.low, self.high) != ("clamp", -math.inf, math.inf)

    def changes_for(self, value: Node, call: Node) -> Changes | None:
        """What makes it compute `call` too, where `value` is its result so far."""
        return _sum(self, value, call) or (None if self.activates() else _activation(call))


_AnyLayer = TypeVar("_AnyLayer", bound=Layer)


def followed_by(layer: _AnyLayer, value: Node, call: Node) -> _AnyLayer | None:
    changes = layer.changes_for(value, call) if is_float32(call) else None
    return dataclasses.replace(layer, **changes) if changes else None


def fuse_longest(graph: Rewriter, op: OpOverload, calls: list[Node], layer: Layer) -> bool:
    """Replaces the calls, with as many of those that follow as can safely go."""
    user = sole_user(calls[-1])
    longer = followed_by(layer, calls[-1], user) if user else None
    if user and longer and fuse_longest(graph, op, [*calls, user], longer):
        return True
    arguments = (getattr(layer, argument.name) for argument in op._schema.arguments)
    return graph.replace(calls, op, *arguments) is not None


def is_float32(value: Any, rank: int | None = None) -> bool:
    x = example(value)
    return is_npu_tensor(value) and x.dtype == torch.float32 and rank in (None, x.dim())


def is_stored(weight: Node) -> bool:
    """A weight that the graph computes would be packed anew for each run."""
    return weight.op in ("placeholder", "get_attr")


def _sum(layer: Layer, value: Node, call: Node) -> Changes | None:
    a = match(call, "add add_", "input other", alpha=1)
    if not a or a.alpha != 1 or layer.residual or a.input is a.other:
        return None
    other = a.other if a.input is value else a.input
    if is_float32(other) and has_shape(other, example(value).shape):
        return {"residual": other, "residual_last": layer.activates()}
    return None


def _activation(call: Node) -> Changes | None:
    if match(call, "relu relu_", "input", inplace=False):
        return {"low": 0.0}
    if match(call, "relu6", "input", inplace=False):
        return {"low": 0.0, "high": 6.0}
    if match(call, "silu hardswish", "input", inplace=False):
        return {"activation": name_of(call)}
    if a := match(call, "gelu", "input", approximate="none"):
        return {"activation": "gelu_tanh" if a.approximate == "tanh" else "gelu"}
    a = match(call, "hardtanh hardtanh_", "input", min_val=-1, max_val=1, inplace=False)
    if a and are_numbers(a.min_val, a.max_val):
        return {"low": float(a.min_val), "high": float(a.max_val)}
    a = match(call, "leaky_relu leaky_relu_", "input", negative_slope=0.01, inplace=False)
    if a and are_numbers(a.negative_slope):
        return {"activation": "leaky_relu", "low": float(a.negative_slope)}
    return None
