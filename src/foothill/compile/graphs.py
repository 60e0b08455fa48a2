"""Queries and copies of FX graphs."""

import builtins
import copy
import functools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_INSIDE_PACKAGE = re.compile(r"(?<=-packages/)([^/]*).*")


class Launches:
    """A backend's code that makes the graph's own calls, which meet the rules as they run."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run

    def __call__(self, *args: Any) -> Any:
        return self._run(*args)


def uses_npu(gm: GraphModule) -> bool:
    values = (node.meta.get("val", node.meta.get("example_value")) for node in _all_nodes(gm))
    return any(
        isinstance(x, torch.Tensor) and x.device.type == "npu" for x in tree_leaves([*values])
    )


def calls(gm: GraphModule, word: str) -> bool:
    """Whether the name of any function or method that the graph calls has the word in it."""
    targets = (node.target for node in _all_nodes(gm) if node.op.startswith("call_"))
    return any(word in getattr(target, "__name__", str(target)) for target in targets)


def asks_for_pooling_indices(gm: GraphModule) -> bool:
    return any(
        "max_pool" in getattr(node.target, "__name__", "")
        and isinstance(node.meta.get("example_value"), tuple)
        for node in _all_nodes(gm)
    )


def has_control_flow(gm: GraphModule) -> bool:
    operators = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop
    return any(node.target in operators for node in _all_nodes(gm))


def _all_nodes(gm: GraphModule) -> list[Node]:
    graphs = (module.graph for module in gm.modules() if isinstance(module, GraphModule))
    return [node for graph in graphs for node in graph.nodes]


def is_being_traced(args: tuple[Any, ...]) -> bool:
    """Then its calls reach fake tensors, which meet the rules by themselves."""
    fake = torch._subclasses.FakeTensor
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None or (
        fake in map(type, args)
    )


def with_source_lines(gm: GraphModule, changed: Graph | None = None) -> GraphModule:
    """A copy that makes each call from the lines it was traced at, for findings and tracebacks."""
    graph = changed or copy.deepcopy(gm.graph)
    attributes = {}
    for node in graph.nodes:
        if node.op in ("get_attr", "call_module"):
            value = functools.reduce(getattr, node.target.split("."), gm)
            attributes[node.target] = (
                with_source_lines(value) if isinstance(value, GraphModule) else value
            )
        if node.op.startswith("call_"):
            call = attributes[node.target] if node.op == "call_module" else _function_of(node)
            node.op, node.target = "call_function", _called_from(node.stack_trace or "", call)
        node.meta = {}  # It would keep the compiler's fake tensors alive.
    located = GraphModule(attributes, graph)
    located.meta = dict(gm.meta)
    return located


def called_from_its_line(node: Node) -> Callable[..., Any]:
    return _called_from(node.stack_trace or "", _function_of(node))


def _function_of(node: Node) -> Callable[..., Any]:
    target = node.target
    if not isinstance(target, str):
        return target
    return lambda self, /, *args, **kwargs: getattr(self, target)(*args, **kwargs)


def _called_from(stack_trace: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # A frame costs time at every call, and a finding needs only the innermost of each author's.
    places = _FRAME.findall(stack_trace)
    innermost = {_INSIDE_PACKAGE.sub(r"\1", place[0]): i for i, place in enumerate(places)}
    frames = [_frame_at(*places[i]) for i in sorted(innermost.values())]
    outermost, *inner = *frames, function
    call: Any = functools.partial(outermost, *inner)
    call.__name__, call.__module__ = "call", __name__  # FX names it by these.
    return call  # type: ignore[no-any-return]


@functools.cache
def _frame_at(file: str, line: str, name: str) -> Callable[..., Any]:
    """A function that calls its first argument, and that Python takes to be on this line."""
    code = (lambda call, /, *args, **kwargs: call(*args, **kwargs)).__code__
    moved = code.replace(co_filename=file, co_firstlineno=int(line), co_name=name)
    return FunctionType(moved, {"__builtins__": builtins})
