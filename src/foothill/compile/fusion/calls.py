"""What a node of Dynamo's graph does, whichever way the program spelt the call."""

import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.fx import Node

_NAMESPACES = torch, torch.nn.functional, torch._C._nn
_OPERATORS = {
    operator.add: "add",
    operator.iadd: "add_",
    operator.sub: "sub",
    operator.isub: "sub_",
    operator.mul: "mul",
    operator.imul: "mul_",
    operator.truediv: "div",
    operator.itruediv: "div_",
    operator.neg: "neg",
    operator.pow: "pow",
    operator.matmul: "matmul",
    operator.getitem: "getitem",
    operator.setitem: "setitem_",
}
# Python's spellings that have no ATen operator of their name.
_ALSO_KNOWN = {"getitem", "setitem_", "float", "half", "bfloat16", "long", "int", "bool"}
# Under some arguments these write a tensor, and their names do not say so.
_MAY_WRITE = ("batch_norm", "instance_norm", "embedding", "rrelu", "fake_quant", "record_stream")


def example(value: Any) -> Any:
    """A node's fake result. Other values are their own."""
    return value.meta.get("example_value") if isinstance(value, Node) else value


def is_npu_tensor(value: Any) -> bool:
    """Whether it is an ordinary one: no subclass, wrapper or lazy view."""
    x = example(value)
    return (
        type(x) is FakeTensor
        and x.device.type == "npu"
        and x.layout == torch.strided
        and not (x.is_nested or x.is_conj() or x.is_neg())
    )


def has_shape(value: Any, sizes: Sequence[Any]) -> bool:
    """For every size that the graph may meet. Asking adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    own = tuple(example(value).shape)
    return len(own) == len(sizes) and statically_known_true(sym_eq(own, tuple(sizes)))


def are_numbers(*values: Any) -> bool:
    return all(type(it) in (int, float) for it in values)


def name_of(node: Any) -> str:
    """ATen's name: `a += b` and `a.add_(b)` are both "add_". Empty for other code.

    Foothill's own operators have qualified names.
    """
    if not isinstance(node, Node):
        return ""
    if node.op == "call_method":
        return str(node.target) if isinstance(example(node.args[0]), torch.Tensor) else ""
    if node.op != "call_function":
        return ""
    if isinstance(node.target, OpOverload):
        return node.target.name() if node.target.namespace == "foothill" else ""
    name = getattr(node.target, "__name__", "")
    if any(vars(namespace).get(name) is node.target for namespace in _NAMESPACES):
        return name
    return next((it for function, it in _OPERATORS.items() if function is node.target), "")


def match(node: Any, names: str, required: str, **optional: Any) -> SimpleNamespace | None:
    """The arguments by name, if the node calls one of `names` with no arguments but these.

    `match(node, "add add_", "input other", alpha=1)`. The names must be in the call's order.
    """
    if name_of(node) not in names.split():
        return None
    parameters = [*required.split(), *optional]
    given = {**optional, **dict(zip(parameters, node.args, strict=False)), **node.kwargs}
    fits = len(node.args) <= len(parameters) and given.keys() == set(parameters)
    return SimpleNamespace(**given) if fits else None


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def written_by(node: Node) -> list[Node] | None:
    """The tensors that it writes. None if it could do anything, such as change the stream."""
    if node.op in ("placeholder", "get_attr") or isinstance(example(node), torch.SymInt):
        return []
    name = name_of(node)
    if name.startswith("foothill::"):
        return None if node.target._schema.is_mutable else []  # type: ignore[union-attr]
    if not (name in _ALSO_KNOWN or (name and hasattr(torch.ops.aten, name))):
        return None
    if "out" in node.kwargs or name.startswith("_"):
        return None
    if any(word in name for word in _MAY_WRITE) and not _only_reads(node):
        return None
    first = node.all_input_nodes[:1]
    # `inplace=True` has no fixed place among the arguments, but gives back the same tensor.
    gives_input = bool(first) and example(first[0]) is example(node)
    is_told_to = any(it is True for it in (*node.args, node.kwargs.get("inplace")))
    return first if name.endswith("_") or (gives_input and is_told_to) else []


def _only_reads(node: Node) -> bool:
    if node.target is not torch.nn.functional.batch_norm:
        return False
    return (node.args[5] if len(node.args) > 5 else node.kwargs.get("training", False)) is False
