"""How DTensor may shard the npu operators that work row by row."""

import functools
from collections.abc import Callable, Container
from typing import Any, NamedTuple, NoReturn

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from foothill.errors import not_implemented

Arguments = dict[str, Any]


class _Rows(NamedTuple):
    # Each result lies as the argument of that name does. If that is shared by the shards, then the
    # result is its gradient, of which each shard holds a term.
    results: str
    # The dimensions that make up one row, counted from the end.
    row: Callable[[Arguments], Container[int]] = lambda a: ()


def _normalized(a: Arguments) -> range:
    return range(-a["gamma"].ndim, 0)


def _halved(a: Arguments) -> list[int]:
    return [a.get("dim", -1) % a["self"].ndim - a["self"].ndim]


_OPERATORS = {
    "npu::fast_gelu": _Rows("self"),
    "npu::npu_fast_gelu": _Rows("self"),
    "npu::npu_fast_gelu_backward": _Rows("self"),
    "npu::npu_swiglu": _Rows("self", _halved),
    "npu::npu_swiglu_backward": _Rows("self", _halved),
    "npu::npu_rms_norm": _Rows("self self", _normalized),
    "npu::npu_rms_norm_backward": _Rows("self gamma", _normalized),
    "npu::npu_add_rms_norm": _Rows("x1 x1 x1", _normalized),
    "npu::npu_rotary_mul": _Rows("self", lambda a: [-1]),
    "npu::npu_rotary_mul_backward": _Rows("self r1 r2", lambda a: [-1]),
    "foothill::npu_rotary_mul_backward": _Rows("self r1 r2", lambda a: [-1]),
}

# The real package can shard these too.
_GAPS = """
    _npu_dtype_cast _npu_moe_token_unpermute npu_all_gather_base_mm npu_apply_adam_w npu_conv2d
    npu_cross_entropy_loss npu_dtype_cast npu_fusion_attention npu_fusion_attention_v3
    npu_grouped_matmul npu_grouped_matmul_add_ npu_layer_norm_eval npu_mm_reduce_scatter_base
    npu_moe_token_permute npu_moe_token_unpermute npu_transpose
"""


def register() -> None:
    dispatcher = DTensor._op_dispatcher
    for name, rows in _OPERATORS.items():
        namespace, _, stem = name.partition("::")
        dispatcher.sharding_propagator.register_op_strategy(
            getattr(getattr(torch.ops, namespace), stem).default,
            functools.partial(_strategy, rows),
            RuntimeSchemaInfo(static_argnum=1),
        )
    for stem in _GAPS.split():
        packet = getattr(torch.ops.npu, stem)
        for overload in getattr(packet, "overloads", list)():
            dispatcher._custom_op_handlers[getattr(packet, overload)] = _refuse


def _refuse(op_call: Any, args: object, kwargs: object) -> NoReturn:
    not_implemented(f"{op_call.overloadpacket.__name__} on DTensors: pass to_local() of each")


def _strategy(rows: _Rows, call: OpSchema) -> OpStrategy:
    names = (argument.name for argument in call.op._schema.arguments)
    arguments = dict(zip(names, call.args_schema, strict=False))
    shapes = {name: it.shape for name, it in arguments.items() if isinstance(it, OpStrategy)}
    results = rows.results.split()
    whole = shapes[results[0]]

    choices: list[list[Placement | None]] = [[Replicate() for _ in [*results, *shapes]]]
    for dim in range(-len(whole), 0):
        if dim in rows.row(arguments) or whole[dim] == 1:
            continue
        # The others broadcast against the first, except for a matrix that turns each row.
        split = {
            name: Shard(len(shape) + dim)
            for name, shape in shapes.items()
            if name != "rotate" and len(shape) >= -dim and shape[dim] == whole[dim]
        }
        outputs = [split.get(name, Partial()) for name in results]
        choices.append([*outputs, *(split.get(name, Replicate()) for name in shapes)])
    mesh = call.get_mesh_from_args()
    return expand_to_full_mesh_op_strategy(mesh, call, choices, input_index=len(results))
