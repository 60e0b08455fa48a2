"""Moving a module to the npu re-formats its weights, as the options ask."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from foothill import _C
from foothill.formats.format import Format
from foothill.npu._utils import Device
from foothill.npu.npu_config import get_mm_bmm_format_nd, is_jit_compile_false


def install() -> None:
    nn.Module.cast_weight = cast_weight  # type: ignore[attr-defined]
    nn.Module.npu = _then_cast_weight(nn.Module.npu, lambda *_, **__: "npu")  # type: ignore[attr-defined]
    nn.Module.to = _then_cast_weight(nn.Module.to, _destination)  # type: ignore[method-assign]


def cast_weight(module: nn.Module, device: Device) -> None:
    """Re-formats the weights of the module and its children, if `device` is an npu."""
    if device is None or torch.device(device).type != "npu":
        return
    if get_mm_bmm_format_nd() and is_jit_compile_false():
        return
    for child in module.modules():
        for name, format in _wanted_formats(child):
            # Only stored tensors: reading an attribute could run a parametrization.
            tensor = child._parameters.get(name, child._buffers.get(name))
            if (
                tensor is not None
                and not nn.parameter.is_lazy(tensor)
                and tensor.device.type == "npu"
            ):
                torch.ops.npu.npu_format_cast_(tensor, format)


def _wanted_formats(module: nn.Module) -> Iterator[tuple[str, Format]]:
    if not get_mm_bmm_format_nd():
        if isinstance(module, nn.Linear):
            yield "weight", Format.FRACTAL_NZ
        elif isinstance(module, nn.MultiheadAttention):
            yield from ((f"{part}_proj_weight", Format.FRACTAL_NZ) for part in "qkv")
    if is_jit_compile_false():
        return
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
        for name in ("weight", "bias", "running_mean", "running_var"):
            yield name, Format.NC1HWC0
    elif isinstance(module, nn.Conv2d) and module.groups == 1:
        yield "weight", Format.FRACTAL_Z
    elif isinstance(module, nn.Conv3d):
        _C.apply_rule("conv3d_weight_through_float16", "Module.cast_weight", "")
        yield "weight", Format.FRACTAL_Z_3D


def _destination(*args: Any, **kwargs: Any) -> Device:
    device: Device = torch._C._nn._parse_to(*args, **kwargs)[0]
    return device


def _then_cast_weight(
    move: Callable[..., nn.Module], destination: Callable[..., Device]
) -> Callable[..., Any]:
    @functools.wraps(move)
    def move_and_cast(self: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
        moved = move(self, *args, **kwargs)
        cast_weight(moved, destination(*args, **kwargs))
        return moved

    return move_and_cast
