"""Foothill's stand-in for `torch_npu`. This package holds names; the logic is in `foothill`."""

# First, because PyTorch imports this package in turn, and must find it already under way.
import torch

from foothill import _backend

npu = _backend.load()

from foothill import _operators

globals().update(_operators.collect(), **_operators.collect_atb())

from foothill.quant import dtypes as _dtypes

globals().update(_dtypes.NUMBERS)

from torch_npu import _C, distributed, dynamo, profiler, utils, version
from torch_npu.utils.hif8_tensor import _HiFloat8Tensor as HiFloat8Tensor
from foothill.formats.format import Format, get_npu_format
from foothill.npu.streams import erase_stream
from foothill.utils.checksum import matmul_checksum
from foothill.utils.graph_output import print_npugraph_tensor, save_npugraph_tensor
from torch_npu.version import __version__

from foothill import _gaps, _imports
from foothill import transfer as _transfer

__getattr__ = _imports.on_demand(__name__, "asd contrib jit multiprocessing onnx op_plugin optim")
_gaps.install()
_transfer.follow_environment()
