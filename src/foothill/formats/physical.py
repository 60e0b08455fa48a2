"""A tensor's bytes in the card's order, for preparing weights offline and for writing kernels."""

import functools
from collections.abc import Callable, Sequence

import torch

from foothill import _activation
from foothill.formats.format import Format


def to_physical(
    tensor: torch.Tensor, format: int | str | None = None, *, c0: int | None = None
) -> torch.Tensor:
    """A new tensor on the same device, holding elements in the card's order with zero padding.

    Args:
        tensor: On the npu, or on the CPU if `format` is given.
        format: The layout into which to arrange the tensor's values, by number or name. Without it
            the result is the tensor's whole storage as the card holds it, the same for every view.
        c0: FRACTAL_NZ's block length, if not the usual one for the dtype.
    """
    pack = _operator("to_physical")
    tensor = tensor.detach()  # Bytes have no gradient.
    if format is not None:
        return pack(tensor, _number(format), c0)
    if tensor.device.type != "npu" or c0 is not None:
        raise ValueError("to_physical: a format is needed with a CPU tensor, and with c0")
    return pack(tensor)


def from_physical(
    data: torch.Tensor, shape: Sequence[int], format: int | str, *, c0: int | None = None
) -> torch.Tensor:
    """The npu tensor of this shape and format whose storage on the card would hold `data`.

    Args:
        data: On either device, in the format's physical shape or flat. Padding is ignored.
        shape: The logical shape.
        format: By number or name. The result has it even where internal formats are off.
        c0: FRACTAL_NZ's block length, if not the usual one for the dtype.
    """
    unpack = _operator("from_physical")
    data = data.detach()
    return unpack(data.to("npu") if data.is_cpu else data, tuple(shape), _number(format), c0)


def _number(format: int | str) -> int:
    if not isinstance(format, str):
        return format
    if format.upper() not in Format.__members__:
        raise ValueError(f"unknown format '{format}'; choose from {', '.join(Format.__members__)}")
    return Format[format.upper()]


@functools.cache  # The device stays once it is there, and a failure is not remembered.
def _operator(name: str) -> Callable[..., torch.Tensor]:
    if not _activation.is_enabled():
        raise RuntimeError(f"foothill.{name} needs the device: call foothill.enable() first")
    _activation.autoload()
    operator: Callable[..., torch.Tensor] = getattr(torch.ops.foothill, name)
    return operator
