"""The copies between devices behind `nn.DataParallel`, which PyTorch has only for CUDA."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Streams = Sequence[torch.Stream | None] | None


def _npu(index: int) -> torch.device:
    return torch.device("npu", index)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_npu(index)) for index in devices]


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    _check_shapes("broadcast", out, [tensor] * len(out))
    return [each.copy_(tensor) for each in out]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(each.device != _npu(devices[0]) for each in tensors):
        raise RuntimeError(f"broadcast_coalesced: All tensors must be on devices[0]: {devices[0]}")
    copies = [[each.to(_npu(index), copy=True) for each in tensors] for index in devices[1:]]
    return [list(tensors), *copies]


def _on(streams: Streams, index: int) -> Any:
    stream = streams[index] if streams and index < len(streams) else None
    return contextlib.nullcontext() if stream is None else stream


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Streams
) -> list[Tensor]:
    if sizes is not None and len(sizes) != len(devices):
        raise RuntimeError(
            f"scatter: devices and chunk_sizes must have one length, but got {devices} and {sizes}"
        )
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    results = []
    for index, chunk in enumerate(chunks):
        with _on(streams, index):
            results.append(chunk.to(_npu(devices[index])))
    return results


def _scatter_out(tensor: Tensor, out: Sequence[Tensor], dim: int, streams: Streams) -> list[Tensor]:
    chunks = tensor.split([each.size(dim) for each in out], dim)
    _check_shapes("scatter", out, chunks)
    for index, chunk in enumerate(chunks):
        with _on(streams, index):
            out[index].copy_(chunk)
    return list(out)


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    device = torch.device("cpu") if destination == -1 else _npu(destination)
    return torch.cat([each.to(device) for each in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    whole = _gather(tensors, dim, out.get_device())
    _check_shapes("gather", [out], [whole])
    return out.copy_(whole)


def _check_shapes(name: str, out: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(out, values, strict=True):
        if target.shape != value.shape:
            raise RuntimeError(f"{name}: out must be {value.shape}, but got {target.shape}")


_COPIES: list[Callable[..., Any]] = [
    _broadcast, _broadcast_out, _broadcast_coalesced, _scatter, _scatter_out, _gather, _gather_out,
]  # fmt: skip
NAMES = " ".join(copy.__name__ for copy in _COPIES)


def install() -> None:
    for own in _COPIES:
        stock = getattr(torch._C, own.__name__, None)
        setattr(torch._C, own.__name__, functools.partial(_choose, stock, own) if stock else own)


def _choose(stock: Callable[..., Any], own: Callable[..., Any], *args: Any) -> Any:
    """Where there is a GPU, a bare index means one, as it does to `nn.DataParallel`."""
    on_npu = any(isinstance(x, Tensor) and x.device.type == "npu" for x in tree_leaves(args))
    return (own if on_npu or not torch.cuda.is_available() else stock)(*args)
