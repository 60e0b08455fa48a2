"""`context_parallel`: each rank holds a part of the sequence, and attends over the whole."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Shard, experimental
from torch.nn import functional

from foothill.errors import not_implemented


@contextlib.contextmanager
def context_parallel(
    mesh: DeviceMesh,
    *,
    buffers: list[Tensor] | None = None,
    buffer_seq_dims: list[int] | None = None,
    no_restore_buffers: set[Tensor] | None = None,
) -> Iterator[None]:
    """PyTorch's shards the buffers. Its ring has no npu kernel, so keys and values are gathered."""
    if not buffers or not buffer_seq_dims:
        raise ValueError("context_parallel: buffers and buffer_seq_dims must not be empty")
    # Sharded with the buffers, these say which tokens the load balancer gave to this rank.
    places = torch.arange(buffers[0].size(buffer_seq_dims[0]), device=buffers[0].device)
    attend = functional.scaled_dot_product_attention
    with experimental.context_parallel(
        mesh,
        buffers=[*buffers, places],
        buffer_seq_dims=[*buffer_seq_dims, 0],
        no_restore_buffers=no_restore_buffers,
    ):
        ring = functional.scaled_dot_product_attention
        causal = places[:, None] >= _gathered(places, mesh, 0)
        functional.scaled_dot_product_attention = functools.partial(_attend, attend, mesh, causal)
        try:
            yield
        finally:
            functional.scaled_dot_product_attention = ring


def _gathered(part: Tensor, mesh: DeviceMesh, dim: int) -> Tensor:
    return DTensor.from_local(part, mesh, [Shard(dim)]).full_tensor(grad_placements=[Partial()])


def _attend(
    attend: Callable[..., Tensor],
    mesh: DeviceMesh,
    causal: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if attn_mask is not None:
        not_implemented("attn_mask in context_parallel: use is_causal")
    if isinstance(query, DTensor):
        not_implemented("DTensors in the attention of context_parallel")
    key, value = (_gathered(each, mesh, 2) for each in (key, value))
    return attend(query, key, value, causal if is_causal else None, dropout_p, **options)
