"""The search for silent faults in a card's arithmetic."""

import math

import torch

from foothill.errors import ErrCode, pta_error

_BFLOAT16_STEP = 2**-8


def matmul_checksum(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    """Whether `c` is not `a @ b`. If its rows' sums raise a suspicion, `c` is computed again."""
    for name, tensor in {"a": a, "b": b, "c": c}.items():
        if not isinstance(tensor, torch.Tensor) or tensor.device.type != "npu":
            found = tensor.device if isinstance(tensor, torch.Tensor) else type(tensor).__name__
            raise TypeError(
                f"matmul_checksum: {name} must be an npu tensor, but got {found}"
                + pta_error(ErrCode.PARAM)
            )
    expected = (a.float() @ b.float().sum(-1, keepdim=True)).squeeze(-1)
    peak, mean, columns = c.abs().amax(-1), c.abs().mean(-1), b.size(-1)
    # Where a few values stand out, their rounding errors outweigh the others'.
    rounded = (
        peak.float() * math.sqrt(columns) if (peak > 5 * mean).all() else mean.float() * columns
    )
    suspect = ((c.float().sum(-1) - expected).abs() > 5 * (_BFLOAT16_STEP * rounded + 1e-20)).any()
    if not suspect:
        return suspect
    return (torch.matmul(a, b, out=c).abs().mean(-1) != mean).any()


def set_asd_loss_scale(loss_scale: float = 1.0) -> None:
    """It tunes the first detector of silent faults, which today's toolkit has replaced."""


def register_asd_hook(x: torch.Tensor | None, weight: torch.Tensor) -> None:
    """As `set_asd_loss_scale`."""
