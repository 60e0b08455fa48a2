"""The single-tensor collectives whose parts differ in their number of rows."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from foothill import _C
from foothill.errors import ErrCode, dist_error


def all_gather_into_tensor_uneven(
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    parts = _parts("all_gather_into_tensor_uneven", output, output_split_sizes, group)
    return dist.all_gather(parts, input, group, async_op)


def reduce_scatter_tensor_uneven(
    output: torch.Tensor,
    input: torch.Tensor,
    input_split_sizes: Sequence[int] | None = None,
    op: Any = dist.ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    parts = _parts("reduce_scatter_tensor_uneven", input, input_split_sizes, group)
    return dist.reduce_scatter(output, parts, op, group, async_op)


def _parts(
    name: str, whole: torch.Tensor, rows: Sequence[int] | None, group: Any
) -> list[torch.Tensor]:
    ranks = dist.get_world_size(group)
    if ranks < 0:  # This rank is not in the group, and PyTorch will say so.
        return [whole]
    if not whole.is_contiguous():
        _C.apply_rule("hccl_contiguous", name, f"strides {list(whole.stride())}")
    rows = list(rows or [len(whole) // ranks] * ranks)
    if len(rows) != ranks or sum(rows) != len(whole):
        raise RuntimeError(
            f"{name}: the split must be {ranks} sizes that add up to {len(whole)}, but got {rows}"
            + dist_error(ErrCode.TYPE)
        )
    return list(whole.detach().split(rows))
