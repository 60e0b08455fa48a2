"""Foothill's stand-in for `torch_npu`. This package holds names; the logic is in `foothill`."""

# First, because PyTorch imports this package in turn, and must find it already under way.
import torch

from foothill import _backend, _imports

__getattr__ = _imports.on_demand(__name__, "contrib jit onnx op_plugin")
npu = _backend.load()

from foothill import _operators

globals().update(_operators.collect(), **_operators.collect_atb())

from foothill.quant import dtypes as _dtypes

globals().update(_dtypes.NUMBERS)

from torch_npu import _C, distributed, dynamo, optim, profiler, utils, version
from torch_npu.utils.hif8_tensor import _HiFloat8Tensor as HiFloat8Tensor
from foothill.formats.format import Format, get_npu_format
from foothill.npu.streams import erase_stream
from torch_npu.version import __version__

from foothill import _gaps
from foothill import transfer as _transfer

_gaps.install()
_transfer.follow_environment()
