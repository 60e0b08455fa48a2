"""Holds compiled code to the chip's rules, whichever backend or cache it came from.

A backend fuses and rewrites operators, so the rules are muted while it compiles and while its code
runs. They judge Dynamo's graph instead, which has the program's own calls: it is rehearsed on fake
tensors before the first run, and each run reports what the rehearsal found. Where a rehearsal
cannot stand in for the run, Dynamo's graph runs as ordinary launches.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from foothill import _C
from foothill.compile import graphs
from foothill.compile.rehearsal import Passes, rehearse

Function = Callable[..., Any]

# These promise eager mode's results, so nothing is lost where their code is passed over.
_PYTORCHS_BACKENDS = ("inductor", "aot_eager", "aot_eager_decomp_partition")


def muted(trace: Function) -> Function:
    @functools.wraps(trace)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _C.muted(lambda: trace(*args, **kwargs))

    return call


def checking_graphs(stock: Function) -> Function:
    @functools.wraps(stock)
    def call_user_compiler(output: Any, gm: GraphModule, *args: Any) -> Any:
        if output.export or not graphs.uses_npu(gm):
            return stock(output, gm, *args)
        backend = getattr(output.compiler_fn, "_compiler_name", None)
        if backend == "eager":
            stock(output, gm, *args)
            return graphs.with_source_lines(gm).forward
        checked = CheckedGraph(gm, replaceable=backend in _PYTORCHS_BACKENDS)
        checked.compiled = _C.muted(lambda: stock(output, gm, *args))
        return checked.compiled if isinstance(checked.compiled, graphs.Launches) else checked.run

    return call_user_compiler


class CheckedGraph:
    compiled: Function

    def __init__(self, gm: GraphModule, *, replaceable: bool) -> None:
        """Comes before the backend, which may change `gm`."""
        self._launches = graphs.with_source_lines(gm).forward
        self._replaceable = replaceable
        # Fake tensors have no storage format, and no values to choose a branch by.
        self._needs_real_tensors = graphs.calls(gm, "format") or graphs.has_control_flow(gm)
        # Compiled code gives int64 indices, and the card's may be int32.
        self._needs_real_tensors |= graphs.asks_for_pooling_indices(gm)
        self._chip = _C.chip_name()
        self._rehearsals: dict[object, Passes | None] = {}
        self._latest: tuple[Passes, bool] | None = None

    def run(self, *args: Any) -> Any:
        if graphs.is_being_traced(args):
            return self.compiled(*args)
        complete = not (
            self._needs_real_tensors or _C.meets_formats(args) or _is_compiled_autograd()
        )
        if self._chip != _C.chip_name() or (self._replaceable and (not complete or _C.saturates())):
            return self._launches(*args)
        settings = _C.rule_settings()
        if settings not in self._rehearsals:
            self._rehearsals[settings] = rehearse(self._launches, args)
        passes = self._rehearsals[settings]
        if passes is None:
            return self._launches(*args)

        first_node = torch._C._autograd._get_sequence_nr()
        results = passes.forward.replay(self.compiled, args, complete)
        if self._latest is None:
            for node in _nodes_since(first_node, (results, args)):
                if hasattr(getattr(node, "_forward_cls", None), "_aot_id"):
                    self._check_backward(node._forward_cls)
        self._latest = passes, complete
        return results

    def _check_backward(self, function: Any) -> None:
        """Only AOTAutograd compiles backward. Autograd's own nodes meet the rules as they run."""
        compiled = function.backward

        def backward(*args: Any) -> Any:
            assert self._latest is not None
            passes, complete = self._latest
            return passes.backward.replay(compiled, args, complete)

        function.backward = staticmethod(backward)


def _is_compiled_autograd() -> bool:
    """The rules are easier on autograd's calls, and a rehearsal's are not autograd's."""
    return torch._dynamo.compiled_autograd.in_compiled_autograd_region


def _nodes_since(sequence_nr: int, values: Any) -> Iterator[Any]:
    pending = [x.grad_fn for x in tree_leaves(values) if isinstance(x, torch.Tensor)]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and node._sequence_nr() >= sequence_nr:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            yield node
