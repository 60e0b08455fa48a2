"""Finds the parameters that a kernel may store through, which a launch must declare beforehand.

A value *stems from* the parameters that its expression names, except through a load or a dtype.
Branches are not followed, so a store that a constant switches off still counts.
"""

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from triton.runtime.jit import JITFunction

from foothill.triton import source


@dataclass
class _Summary:
    written: set[str] = field(default_factory=set)
    returned: set[str] = field(default_factory=set)


def written_parameters(function: Callable[..., Any]) -> set[str]:
    return _summarize(function).written


@functools.cache
def _summarize(function: Callable[..., Any]) -> _Summary:
    flow = _Flow(function)
    statements = list(ast.walk(source.parse(function)))
    known = -1
    while known != (known := sum(map(len, flow.stems.values()))):  # Loops carry pointers back.
        for statement in statements:
            flow.follow(statement)
    return flow.summary


class _Flow:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.scope = function.__globals__ | source.closure_of(function)
        self.stems = {name: {name} for name in inspect.signature(function).parameters}
        self.summary = _Summary()

    def follow(self, node: ast.AST) -> None:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            stems = self.stems_of(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in ast.walk(target):
                    if isinstance(name, ast.Name):
                        self.stems.setdefault(name.id, set()).update(stems)
        elif isinstance(node, ast.Return) and node.value:
            self.summary.returned |= self.stems_of(node.value)
        elif isinstance(node, ast.Call):
            self.stems_of(node)

    def stems_of(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return set(self.stems.get(node.id, ()))
        if isinstance(node, ast.Attribute) and node.attr in ("dtype", "type", "shape"):
            return set()
        if isinstance(node, ast.Compare):
            return set()
        if isinstance(node, ast.Call):
            return self.stems_of_call(node)
        return self.stems_of_parts(node)

    def stems_of_parts(self, node: ast.AST) -> set[str]:
        return set().union(*map(self.stems_of, ast.iter_child_nodes(node)))

    def stems_of_call(self, node: ast.Call) -> set[str]:
        callee = self.resolve(node.func)
        if isinstance(callee, JITFunction) and not callee.module.startswith("triton."):
            given = dict(zip(callee.arg_names, node.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in node.keywords}
            inner = _summarize(callee.fn)
            self.summary.written.update(
                *(self.stems_of(given[n]) for n in inner.written & {*given})
            )
            return set().union(*(self.stems_of(given[n]) for n in inner.returned & {*given}))

        name = getattr(callee, "__name__", None) or getattr(node.func, "attr", None)
        if name is None:  # A function that is an argument may do anything.
            if getattr(node.func, "id", None) in self.stems:
                self.summary.written |= self.stems_of_parts(node)
        elif name.startswith(("store", "atomic_", "scatter")):
            named = [each.value for each in node.keywords if each.arg in ("pointer", "desc")]
            pointer = node.func if callee is None else [*node.args, *named][0]
            self.summary.written |= self.stems_of(pointer)
            return set()
        elif name.startswith("load"):
            return set()
        return self.stems_of_parts(node)

    def resolve(self, node: ast.AST) -> Any:
        """The global that a dotted name means, or None."""
        if isinstance(node, ast.Attribute):
            return getattr(self.resolve(node.value), node.attr, None)
        if isinstance(node, ast.Name) and node.id not in self.stems:
            return self.scope.get(node.id)
        return None
