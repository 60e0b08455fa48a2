"""Replaces runs of a program's calls by Foothill's fused operators, where no gradient is needed.

The passes work on Dynamo's graph, so a call that none of them takes stays the launch that it was.
A replaced call still meets the chip's rules, on fake tensors (`replaced.py`).
"""

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from foothill import _C
from foothill.compile import graphs
from foothill.compile.fusion.convolution import fuse_convolutions
from foothill.compile.fusion.linear import fuse_linear_layers
from foothill.compile.fusion.replaced import ReplacedCalls
from foothill.compile.fusion.rewriter import Rewriter
from foothill.compile.fusion.transformer import fuse_transformer_steps

Function = Callable[..., Any]

_PASSES: tuple[Callable[[Rewriter], None], ...] = (
    fuse_transformer_steps,
    fuse_linear_layers,
    fuse_convolutions,
)


def fuse(gm: GraphModule) -> Function:
    """A function with the graph's results, strides, findings and refusals."""
    as_written: Function = graphs.with_source_lines(gm).forward
    if not graphs.uses_npu(gm) or graphs.calls(gm, "format") or not Rewriter.can_trust(gm):
        return as_written
    rewriter = Rewriter(gm)
    for rewrite in _PASSES:
        rewrite(rewriter)
    if not rewriter.replaced:
        return as_written
    replaced = ReplacedCalls(rewriter.replaced, rewriter.symbols)
    fused = rewriter.finish()

    def run(*args: Any) -> Any:
        if graphs.is_being_traced(args) or not _C.may_fuse(args) or not replaced.meet_rules(args):
            return as_written(*args)
        return fused(*args)

    return run
