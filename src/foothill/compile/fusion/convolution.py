"""Fuses a float32 convolution with the layers after it, and keeps the images channels-last.

Each fused operator reads images of any strides. It gives a contiguous result, as eager mode does,
unless only others of them read it.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from foothill.compile.fusion.calls import are_numbers, example, match, name_of
from foothill.compile.fusion.epilogue import (
    ACTIVATIONS,
    Changes,
    Layer,
    followed_by,
    fuse_longest,
    is_float32,
    is_stored,
)
from foothill.compile.fusion.rewriter import Rewriter

_FUSED = "foothill::fused_conv2d", "foothill::fused_max_pool2d", "foothill::fused_cat"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layer(Layer):
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    mean: Node | None = None
    variance: Node | None = None
    gamma: Node | None = None
    beta: Node | None = None
    eps: float = 0.0
    channels_last: bool = False

    def changes_for(self, value: Node, call: Node) -> Changes | None:
        return _norm(self, value, call) or super().changes_for(value, call)


def fuse_convolutions(graph: Rewriter) -> None:
    op = torch.ops.foothill.fused_conv2d.default
    for call in graph.calls_of("conv2d"):
        for calls, layer in _convolutions(call):
            if fuse_longest(graph, op, calls, layer):
                break
    # These are worth replacing only to spare a change of layout.
    for call in graph.calls_of(f"max_pool2d cat batch_norm add {ACTIVATIONS}"):
        source = next(filter(_is_fused, call.all_input_nodes), None)
        if source is None or not _is_images(call):
            continue
        if name_of(call) == "max_pool2d":
            _fuse_max_pool(graph, call)
        elif name_of(call) == "cat":
            _fuse_cat(graph, call)
        elif alone := followed_by(_Layer(input=source), source, call):
            fuse_longest(graph, op, [call], alone)
    for node in filter(_is_fused, graph.graph.nodes):
        node.update_arg(len(node.args) - 1, all(map(_is_fused, node.users)))


def _convolutions(call: Node) -> Iterator[tuple[list[Node], _Layer]]:
    """The call with the padding before it, if it has any, and then alone."""
    a = match(call, "conv2d", "input weight", bias=None, stride=1, padding=0, dilation=1, groups=1)
    if not (a and _is_images(call) and _is_images(a.input) and _is_images(a.weight)):
        return
    if not is_stored(a.weight):
        return
    filters, channels, height, width = example(a.weight).shape
    stride, dilation = _pair(a.stride), _pair(a.dilation)
    if not (stride and dilation and _are_integers(filters, channels, height, width, a.groups)):
        return
    if a.padding == "same":
        down, across = (height - 1) * dilation[0], (width - 1) * dilation[1]
        padding = across // 2, across - across // 2, down // 2, down - down // 2
    elif sides := _pair(0 if a.padding == "valid" else a.padding):
        padding = sides[1], sides[1], sides[0], sides[0]
    else:
        return
    layer = _Layer(
        input=a.input,
        weight=a.weight,
        bias=a.bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=a.groups,
    )
    pad = match(a.input, "pad", "input pad", mode="constant", value=None)
    if pad and pad.mode == "constant" and pad.value in (None, 0) and _is_images(pad.input):
        more = pad.pad if isinstance(pad.pad, list | tuple) else ()
        if len(more) == 4 and _are_integers(*more) and min(more) >= 0:
            both = tuple(map(sum, zip(padding, more, strict=True)))
            yield [a.input, call], dataclasses.replace(layer, input=pad.input, padding=both)
    yield [call], layer


def _norm(layer: _Layer, value: Node, call: Node) -> Changes | None:
    optional = {"weight": None, "bias": None, "training": False, "momentum": 0.1, "eps": 1e-5}
    a = match(call, "batch_norm", "input running_mean running_var", **optional)
    if not a or call.target is not torch.nn.functional.batch_norm or a.input is not value:
        return None
    if a.training is not False or layer.mean or layer.residual or layer.activates():
        return None
    vectors = {"mean": a.running_mean, "variance": a.running_var, "gamma": a.weight, "beta": a.bias}
    given = [it for it in vectors.values() if it is not None]
    fits = are_numbers(a.eps) and all(is_float32(it, rank=1) for it in given)
    return {**vectors, "eps": float(a.eps)} if fits else None


def _fuse_max_pool(graph: Rewriter, call: Node) -> None:
    optional = {"stride": None, "padding": 0, "dilation": 1, "ceil_mode": False}
    if a := match(call, "max_pool2d", "input kernel_size", **optional, return_indices=False):
        settings = [*map(_pair, (a.kernel_size, a.stride or a.kernel_size, a.padding, a.dilation))]
        if all(settings) and isinstance(a.ceil_mode, bool):
            op = torch.ops.foothill.fused_max_pool2d.default
            graph.replace([call], op, a.input, *settings, a.ceil_mode, False)


def _fuse_cat(graph: Rewriter, call: Node) -> None:
    a = match(call, "cat", "tensors", dim=0)
    if a and a.dim in (1, -3) and all(map(_is_images, a.tensors)):
        graph.replace([call], torch.ops.foothill.fused_cat.default, list(a.tensors), False)


def _is_fused(node: Node) -> bool:
    return name_of(node) in _FUSED


def _is_images(value: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return is_float32(value, rank=4) and statically_known_true(example(value).numel() != 0)


def _are_integers(*values: Any) -> bool:
    return all(type(it) is int for it in values)


def _pair(setting: Any) -> tuple[int, ...] | None:
    """For the height and the width. None unless it is constant."""
    values = tuple(setting) if isinstance(setting, list | tuple) else (setting,)
    return (values * 2)[:2] if len(values) in (1, 2) and _are_integers(*values) else None
