"""PyTorch's batch norms, counting their batches in int32."""

from typing import Any

import torch
from torch import nn

from foothill import _C

_MODULE = "torch_npu.contrib.module._batchnorm_with_int32_count"


class _CountsInInt32(nn.modules.batchnorm._BatchNorm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.num_batches_tracked is not None:
            self.num_batches_tracked = self.num_batches_tracked.to(torch.int32)
        if self.num_batches_tracked is None or isinstance(self, nn.SyncBatchNorm):
            _C.apply_rule("contrib_batch_norm_constructor", type(self).__name__, "")


class FastBatchNorm1d(_CountsInInt32, nn.BatchNorm1d):
    __module__ = _MODULE


class FastBatchNorm2d(_CountsInInt32, nn.BatchNorm2d):
    __module__ = _MODULE


class FastBatchNorm3d(_CountsInInt32, nn.BatchNorm3d):
    __module__ = _MODULE


class FastSyncBatchNorm(_CountsInInt32, nn.SyncBatchNorm):
    __module__ = _MODULE
