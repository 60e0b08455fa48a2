"""Sends calls on fake npu tensors through the chip's rules, which no kernel is there to do."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, _check_for_subclass
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import arg_tree_leaves, tree_map

from foothill import _C
from foothill.patches.pooling import with_cards_indices

Function = Callable[..., Any]
Args = Sequence[Any]
Kwargs = dict[str, Any]

# Foothill's operators meet their rules in their Meta kernels, and `prim` only reads attributes.
_PASSED_BY = ("npu", "foothill", "prim")


def dispatching_by_the_rules(stock: Function) -> Function:
    @functools.wraps(stock)
    def dispatch(mode: Any, op: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        route = _route_of_call(op, args, kwargs)
        if route is None:
            return stock(mode, op, types, args, kwargs)
        if route == _C.Route.COMPOSITE:
            # It gets here under inference_mode, and the mode's cache would skip its steps.
            with mode:
                if _has_kernel(op, DispatchKey.PrivateUse1) and op.namespace == "aten":
                    return op._op_dk(DispatchKey.PrivateUse1, *args, **kwargs)
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
            return stock(mode, op, types, args, kwargs)
        if op is torch.ops.aten.scaled_dot_product_attention.default:
            # Under inference_mode too. The mode would take PyTorch's composite for the npu's.
            return _call(route, op, args, kwargs, functools.partial(_own_steps, mode, op))
        kernel = with_cards_indices(mode, op, functools.partial(stock, mode, op, types))
        return _call(route, op, args, kwargs, kernel)

    return dispatch


def tracing_by_the_rules(stock: Function) -> Function:
    """A tracer records a call's arguments, or decomposes it, before the fake tensors see it."""

    @functools.wraps(stock)
    def proxy_call(mode: Any, op: Any, pre_dispatch: bool, args: Args, kwargs: Kwargs) -> Any:
        call = functools.partial(stock, mode, op, pre_dispatch)
        on_fakes = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        route = _route_of_call(op, args, kwargs) if on_fakes and not pre_dispatch else None
        if route is None or route == _C.Route.COMPOSITE:
            return call(args, kwargs)
        return _call(route, op, args, kwargs, with_cards_indices(mode, op, call))

    return proxy_call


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


def _rehearse_steps(op: OpOverload, args: Args, kwargs: Kwargs) -> None:
    """The npu would run PyTorch's C++ composite, whose steps are not those of the fake kernel."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    args, kwargs = _stand_ins(mode, (args, kwargs))
    key = DispatchKey.CompositeExplicitAutogradNonFunctional
    if not _has_kernel(op, key):
        key = DispatchKey.CompositeExplicitAutograd
    with _disable_current_modes(), mode, torch._C._AutoDispatchBelowAutograd():
        _C.until_values_are_needed(lambda: op._op_dk(key, *args, **kwargs))


def _is_symbolic(value: object) -> bool:
    if isinstance(value, FakeTensor):
        return value._has_symbolic_sizes_strides
    return isinstance(value, torch.types.py_sym_types)


def _stand_ins(mode: FakeTensorMode, values: Any) -> Any:
    """Other fake tensors, with the examples' sizes, so that no rule adds a guard on a symbol."""

    def stand_in(value: Any) -> Any:
        if not isinstance(value, FakeTensor) or value.layout != torch.strided:
            return _example_of(value)
        sizes, strides = ([*map(_example_of, each)] for each in (value.shape, value.stride()))
        meta = torch.empty_strided(sizes, strides, dtype=value.dtype, device="meta")
        return FakeTensor(mode, meta, value.fake_device)

    with _disable_current_modes():
        return tree_map(stand_in, values)


def _example_of(value: Any) -> Any:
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
