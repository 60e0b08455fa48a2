"""Foothill's stand-in for `torch_npu`. This package holds names; the logic is in `foothill`."""

# First, because PyTorch imports this package in turn, and must find it already under way.
import torch

from foothill import _backend

npu = _backend.load()

from foothill import _operators

_OPERATORS = _operators.registered()
_operators.add_to_torch([name for name in _OPERATORS if not name.startswith("_")])
globals().update(_OPERATORS)

from torch_npu import contrib, utils, version
from torch_npu.version import __version__
