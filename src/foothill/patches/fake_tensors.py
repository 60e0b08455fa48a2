"""Gives calls on fake npu tensors the chip's rules and strides, which no kernel is there to do."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch._prims_common import make_contiguous_strides_for
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, _check_for_subclass
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import arg_tree_leaves, tree_map

from foothill import _C
from foothill.patches.pooling import with_cards_indices
from foothill.patches.traced_strides import example_of, has_other_strides, in_order

Function = Callable[..., Any]
Args = Sequence[Any]
Kwargs = dict[str, Any]

# Foothill's operators meet their rules in their Meta kernels, and `prim` only reads attributes.
_PASSED_BY = ("npu", "atb", "foothill", "prim")
# Composites that the npu replaces by one of its own.
_OWN_COMPOSITES = (torch.ops.aten.empty_like.default, torch.ops.aten.index_put.default)

# PyTorch's fake kernels call other operators to work out the CPU's strides.
_in_fake_kernel = ContextVar("in_fake_kernel", default=False)


def dispatching_by_the_rules(stock: Function) -> Function:
    def fake_kernel(mode: Any, op: OpOverload, types: Any, args: Args, kwargs: Kwargs) -> Any:
        token = _in_fake_kernel.set(True)
        try:
            return stock(mode, op, types, args, kwargs)
        finally:
            _in_fake_kernel.reset(token)

    def by_the_rules(mode: Any, op: OpOverload, types: Any, args: Args, kwargs: Kwargs) -> Any:
        pytorchs = op.namespace in ("aten", "prims")
        kernel = functools.partial(fake_kernel if pytorchs else stock, mode, op, types)
        route = _route_of_call(op, args, kwargs)
        if route is None:
            return kernel(*_with_lengths_on_device(op, args, kwargs))
        if route == _C.Route.COMPOSITE:
            # It gets here under inference_mode, and the mode's cache would skip its steps.
            with mode:
                if _has_kernel(op, DispatchKey.PrivateUse1) and op.namespace == "aten":
                    return op._op_dk(DispatchKey.PrivateUse1, *args, **kwargs)
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
            return kernel(args, kwargs)
        if op is torch.ops.aten.scaled_dot_product_attention.default:
            # Under inference_mode too. The mode would take PyTorch's composite for the npu's.
            return _call(route, op, args, kwargs, functools.partial(_own_steps, mode, op))
        return _call(route, op, args, kwargs, with_cards_indices(mode, op, kernel))

    @functools.wraps(stock)
    def dispatch(mode: Any, op: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, OpOverload):
            return stock(mode, op, types, args, kwargs)
        if op.namespace != "aten" or _in_fake_kernel.get():
            return by_the_rules(mode, op, types, args, kwargs)
        # Inner steps too, since a graph records them and later runs each as a launch.
        outs = _empty_outs(op, kwargs)
        result = by_the_rules(mode, op, types, args, kwargs)
        for out in filter(has_other_strides, outs):
            restride = out, out.shape, make_contiguous_strides_for(out.shape)
            fake_kernel(mode, torch.ops.aten.as_strided_.default, types, restride, {})
        return _with_cards_strides(mode, op, args, kwargs, result)

    return dispatch


def tracing_by_the_rules(stock: Function) -> Function:
    """A tracer records a call's arguments, or decomposes it, before the fake tensors see it."""

    @functools.wraps(stock)
    def proxy_call(mode: Any, op: Any, pre_dispatch: bool, args: Args, kwargs: Kwargs) -> Any:
        call = functools.partial(stock, mode, op, pre_dispatch)
        on_fakes = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if pre_dispatch or not on_fakes:
            return call(args, kwargs)
        route = _route_of_call(op, args, kwargs)
        if route is None or route == _C.Route.COMPOSITE:
            result = call(args, kwargs)
        else:
            result = _call(route, op, args, kwargs, with_cards_indices(mode, op, call))
        if not isinstance(op, OpOverload) or op.namespace != "aten":
            return result
        follows_inputs = torch.Tag.pointwise in op.tags and op is not torch.ops.aten.clone.default
        if follows_inputs and _is_functional(op):
            return _with_strides_of_whole_call(mode, op, args, kwargs, result)
        return _with_cards_strides(mode, op, args, kwargs, result)

    return proxy_call


def _with_lengths_on_device(op: OpOverload, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Ascend's operators may take lengths in CPU tensors, a mixture that the mode would refuse."""
    if op.namespace not in ("npu", "atb", "foothill") or not args or not _is_on_npu(args[0]):
        return args, kwargs

    def moved(value: Any) -> Any:
        is_on_host = isinstance(value, FakeTensor) and value.fake_device.type == "cpu"
        if not is_on_host or value.dim() == 0 or value.dtype not in (torch.int32, torch.int64):
            return value
        with _disable_current_modes():
            meta = torch.empty(value.shape, dtype=value.dtype, device="meta")
        return FakeTensor(value.fake_mode, meta, args[0].device)

    return tuple(map(moved, args)), {name: moved(value) for name, value in kwargs.items()}


def _is_functional(op: OpOverload) -> bool:
    return all(result.alias_info is None for result in op._schema.returns)


def _empty_outs(op: OpOverload, kwargs: Kwargs) -> list[FakeTensor]:
    """The call resizes them, which on the card makes them contiguous."""
    outs = (kwargs.get(it.name) for it in op._schema.arguments if it.is_out) if kwargs else ()
    return [
        out
        for out in outs
        if isinstance(out, FakeTensor) and not _is_symbolic(out) and out.numel() == 0
    ]


def _with_cards_strides(mode: Any, op: OpOverload, args: Args, kwargs: Kwargs, result: Any) -> Any:
    """`result`, with a copy under `mode` for each tensor that the card would make contiguous."""
    many = isinstance(result, tuple | list)
    results = result if many else [result]
    if not _is_functional(op) or not any(map(has_other_strides, results)):
        return result
    schema = op._schema
    if _route_of(op) == _C.Route.STEPS:
        ends = arg_tree_leaves(_C.muted(lambda: _rehearse_steps(op, args, kwargs)))
        contiguous = {
            i for i, end in enumerate(ends) if end is not None and not has_other_strides(end)
        }
    else:
        contiguous = {
            i
            for i in range(len(results))
            if _C.result_is_contiguous(schema.name, schema.overload_name, i)
        }

    def restrided(index: int, value: Any) -> Any:
        if index not in contiguous or not has_other_strides(value):
            return value
        with mode:
            return _C.as_inner_steps(lambda: value.clone(memory_format=torch.contiguous_format))

    changed = [restrided(index, value) for index, value in enumerate(results)]
    return type(result)(changed) if many else changed[0]


def _with_strides_of_whole_call(
    mode: Any, op: OpOverload, args: Args, kwargs: Kwargs, result: Any
) -> Any:
    """A few elementwise operators follow their inputs' strides, and their steps do not."""
    if isinstance(result, FakeTensor) and any(map(has_other_strides, args)):
        whole = _C.as_inner_steps(lambda: op(*args, **kwargs))
        strides = [*map(example_of, whole.stride())]
        if strides != [*map(example_of, result.stride())] and has_other_strides(whole):
            with mode:
                return _C.as_inner_steps(lambda: in_order(result, strides))
    return _with_cards_strides(mode, op, args, kwargs, result)


def _route_of_call(op: Any, args: Args, kwargs: Kwargs) -> _C.Route | None:
    """None unless it is an outermost call on the npu."""
    if not isinstance(op, OpOverload) or op.namespace in _PASSED_BY or _C.is_inside_launch():
        return None
    values = arg_tree_leaves(*args, **kwargs)
    # A subclass comes back with the tensors inside it.
    if _check_for_subclass(values) or not any(map(_is_on_npu, values)):
        return None
    return _route_of(op)


@functools.cache
def _route_of(op: OpOverload) -> _C.Route:
    if not torch._C._dispatch_has_kernel(op.name()):  # It is TorchScript's.
        return _C.Route.NO_RULES
    return _C.route_of(op._schema.name, op._schema.overload_name)


def _has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def _is_on_npu(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        value = value.fake_device if isinstance(value, FakeTensor) else value.device
    return isinstance(value, torch.device) and value.type == "npu"


def _call(route: _C.Route, op: OpOverload, args: Args, kwargs: Kwargs, kernel: Function) -> Any:
    if route != _C.Route.REHEARSED:
        if route == _C.Route.STEPS and not _C.is_muting():
            _rehearse_steps(op, args, kwargs)
        return _C.as_inner_steps(lambda: kernel(args, kwargs))

    def with_substitutions(changes: Kwargs) -> Any:
        names = (argument.name for argument in op._schema.arguments)
        return kernel(tuple(map(changes.pop, names, args)), {**kwargs, **changes})

    seen = args, kwargs
    if not _C.is_muting() and any(map(_is_symbolic, arg_tree_leaves(*args, **kwargs))):
        seen = _stand_ins(FakeTensorMode(), seen)
    schema = op._schema
    return _C.rehearse(
        schema.name, schema.overload_name, tuple(seen[0]), seen[1], with_substitutions
    )


def _own_steps(mode: Any, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    with mode:
        return op._op_dk(DispatchKey.PrivateUse1, *args, **kwargs)


def _rehearse_steps(op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    """The npu would run a C++ composite, whose steps are not those of the fake kernel.

    Gives stand-ins for its results, or None if a step needs values.
    """
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    args, kwargs = _stand_ins(mode, (args, kwargs))
    key = DispatchKey.CompositeExplicitAutogradNonFunctional
    if op in _OWN_COMPOSITES:
        key = DispatchKey.PrivateUse1
    elif not _has_kernel(op, key):
        key = DispatchKey.CompositeExplicitAutograd
    results = []
    with _disable_current_modes(), mode, torch._C._AutoDispatchBelowAutograd():
        _C.until_values_are_needed(lambda: results.append(op._op_dk(key, *args, **kwargs)))
    return results[0] if results else None


def _is_symbolic(value: object) -> bool:
    if isinstance(value, FakeTensor):
        return value._has_symbolic_sizes_strides
    return isinstance(value, torch.types.py_sym_types)


def _stand_ins(mode: FakeTensorMode, values: Any) -> Any:
    """Other fake tensors, with the examples' sizes, so that no rule adds a guard on a symbol."""

    def stand_in(value: Any) -> Any:
        if not isinstance(value, FakeTensor) or value.layout != torch.strided:
            return example_of(value)
        sizes, strides = ([*map(example_of, each)] for each in (value.shape, value.stride()))
        meta = torch.empty_strided(sizes, strides, dtype=value.dtype, device="meta")
        return FakeTensor(mode, meta, value.fake_device)

    with _disable_current_modes():
        return tree_map(stand_in, values)
