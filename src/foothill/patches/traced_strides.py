"""Keeps the strides in a traced graph those of eager mode, whatever the tracer rewrites.

Most results are contiguous on the card. So a graph that replaces an in-place call by its functional
form, or an operator by its decomposition, would lose strides on which a later view depends.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch._prims_common import is_contiguous_or_false, make_contiguous_strides_for
from torch.utils._pytree import tree_map

Function = Callable[..., Any]

aten = torch.ops.aten

# The first only change sizes and strides. The others draw their numbers in the order of memory.
_TAGS_LEFT_ALONE = (torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded)


def has_other_strides(value: object) -> bool:
    """Whether it is an npu tensor whose strides are not those of `torch.empty`."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_nested:
        return False
    if getattr(value, "fake_device", value.device).type != "npu":
        return False
    if value._has_symbolic_sizes_strides:
        return not is_contiguous_or_false(value)
    return value.stride() != make_contiguous_strides_for(value.shape)


def writing_through_contiguous_copies(stock: Function) -> Function:
    """For functionalization, where the written tensor takes the strides of its new value."""

    @functools.wraps(stock)
    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _writes_values(op):
            return stock(mode, op, types, args, kwargs)
        originals = {}

        def copy_if_permuted(value: Any) -> Any:
            if not _is_permuted(value):
                return value
            contiguous = {"memory_format": torch.contiguous_format}
            copy = stock(mode, aten.clone.default, types, (value,), contiguous)
            originals[id(copy)] = value, copy
            return copy

        args, kwargs = [*args], {**(kwargs or {})}
        for index, argument in enumerate(op._schema.arguments):
            if argument.is_write and index < len(args):
                args[index] = tree_map(copy_if_permuted, args[index])
            elif argument.is_write and argument.name in kwargs:
                kwargs[argument.name] = tree_map(copy_if_permuted, kwargs[argument.name])
        result = stock(mode, op, types, tuple(args), kwargs)
        for pair in originals.values():
            stock(mode, aten.copy_.default, types, pair, {})
        return tree_map(lambda value: originals.get(id(value), [value])[0], result)

    return dispatch


def filling_a_contiguous_copy(stock: Function) -> Function:
    @functools.wraps(stock)
    def index_fill(x: Any, *args: Any, inplace: bool) -> Any:
        if not inplace and has_other_strides(x):
            x = x.clone(memory_format=torch.contiguous_format)
        return stock(x, *args, inplace=inplace)

    return index_fill


def _writes_values(op: Any) -> bool:
    return (
        isinstance(op, OpOverload)
        and op.namespace == "aten"
        and op._schema.is_mutable
        and op is not aten.copy_.default
        and not any(tag in op.tags for tag in _TAGS_LEFT_ALONE)
    )


def _is_permuted(value: Any) -> bool:
    if not has_other_strides(value):
        return False
    dims = zip(map(example_of, value.shape), map(example_of, value.stride()), strict=True)
    strides = [stride for size, stride in dims if size > 1]
    return strides != sorted(strides, reverse=True)


def in_order(tensor: torch.Tensor, strides: list[int]) -> torch.Tensor:
    """A copy whose dimensions lie in memory as these strides order them."""
    order = sorted(range(tensor.dim()), key=lambda dim: -strides[dim])
    stored = aten.clone.default(tensor.permute(order), memory_format=torch.contiguous_format)
    restored: torch.Tensor = stored.permute([order.index(dim) for dim in range(tensor.dim())])
    return restored


def example_of(value: Any) -> Any:
    """A symbolic number as it is in the example inputs, found without a guard."""
    if not isinstance(value, torch.types.py_sym_types):
        return value
    node = value.node
    if node.hint is not None:
        return node.hint
    # It depends on values. 2 is the least size that is no special case.
    hints = {
        symbol: node.shape_env.backed_var_to_val.get(symbol, 2) for symbol in node.expr.free_symbols
    }
    return node.pytype(node.expr.subs(hints))
