"""Fuses a float32 linear layer with the calls after it, and keeps its weight packed."""

import torch

from foothill.compile.fusion.calls import example, has_shape, match
from foothill.compile.fusion.epilogue import Layer, fuse_longest, is_float32, is_stored
from foothill.compile.fusion.rewriter import Rewriter

# Up to here a product only streams its weight, and a packed copy would just take memory.
_FEW_ROWS = 4


def fuse_linear_layers(graph: Rewriter) -> None:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    for call in graph.calls_of("dropout"):  # It would stand between a layer and its residual.
        a = match(call, "dropout", "input", p=0.5, training=True, inplace=False)
        if a and call.target is torch.nn.functional.dropout and a.training is False:
            graph.bypass(call, a.input)
    for call in graph.calls_of("linear"):
        a = match(call, "linear", "input weight", bias=None)
        if not (a and is_float32(call) and is_float32(a.input) and is_float32(a.weight, rank=2)):
            continue
        weight, result = example(a.weight), example(call)
        has_plain_bias = a.bias is None or (
            is_float32(a.bias) and has_shape(a.bias, weight.shape[:1])
        )
        if (
            has_plain_bias
            and is_stored(a.weight)
            and statically_known_true(weight.numel() != 0)
            and not statically_known_true(result.numel() <= _FEW_ROWS * weight.shape[0])
        ):
            layer = Layer(input=a.input, weight=a.weight, bias=a.bias)
            fuse_longest(graph, torch.ops.foothill.fused_linear.default, [call], layer)
