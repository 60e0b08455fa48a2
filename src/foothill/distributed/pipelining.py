from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed import pipelining

from foothill.errors import not_implemented


def pipeline(
    module: torch.nn.Module,
    mb_args: tuple[Any, ...],
    mb_kwargs: dict[str, Any] | None = None,
    split_spec: Any = None,
    split_policy: Any = None,
    mode: str | None = None,
    atomic_units: Sequence[str] | None = None,
) -> pipelining.Pipe:
    """PyTorch's `pipeline`. The real package can also trace with `torch.fx`."""
    if mode == "fx":
        not_implemented("torch_npu's pipeline(mode='fx'): use mode='export'")
    if mode not in (None, "export"):
        raise ValueError(f"pipeline: mode must be None, 'export' or 'fx', but got {mode!r}")
    if atomic_units is not None:
        raise ValueError(f"pipeline: atomic_units needs mode='fx', but got mode={mode!r}")
    return pipelining.pipeline(module, mb_args, mb_kwargs, split_spec, split_policy)
