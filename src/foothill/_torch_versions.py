"""Differences between PyTorch releases stay in this module."""

import sys
from types import SimpleNamespace
from typing import Any

import torch

from foothill import _chips

# CPU and CUDA builds of a release differ after the plus sign, and either will do.
BUILT_FOR = _chips.built_for_torch.partition("+")[0]


def check_installed() -> None:
    """PyTorch's C++ interface changes with every release, and a mismatch would crash."""
    built_for = _describe(BUILT_FOR, _chips.built_for_xpu)
    found = _describe(torch.__version__.partition("+")[0], torch.version.xpu is not None)
    if found != built_for:
        pip = f"{sys.executable} -m pip install"
        raise ImportError(
            f"Foothill was built for PyTorch {built_for}, but PyTorch {found} is installed.\n"
            "Rebuild Foothill for yours, in its checkout:\n"
            f"  {pip} --no-deps --force-reinstall .\n"
            "or install the matching PyTorch:\n"
            f"  {pip} torch=={_chips.built_for_torch if _chips.built_for_xpu else BUILT_FOR}"
        )


def _describe(release: str, has_xpu: bool) -> str:
    """An XPU build lays out its dispatch stubs differently, so it counts as another release."""
    return f"{release} with XPU" if has_xpu else release


def shard_offset(tracker: Any, spec: Any) -> int:
    """Where this rank's shard of a DTensor starts in the random stream."""
    if hasattr(tracker, "_compute_rng_offsets"):
        return int(tracker._compute_rng_offsets(spec)[0])
    state = SimpleNamespace(offset=0)
    tracker._set_pre_op_offset(state, spec)
    return int(state.offset)
