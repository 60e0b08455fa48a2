"""The quantised layers of `torch_npu.contrib.module`."""

from typing import Any

import torch
from torch import nn
from torch.nn.modules.utils import _pair

from foothill.errors import ErrCode, ops_error

Size = int | tuple[int, int]


def _frozen(*sizes: int, dtype: torch.dtype | None = None) -> nn.Parameter:
    return nn.Parameter(torch.empty(sizes, dtype=dtype), requires_grad=False)


class QuantConv2d(nn.Module):
    """`(conv(input, weight) + bias) * scale` on quantised tensors, for inference.

    The parameters start uninitialised, and `weight` and `bias` in the default float dtype: assign
    the quantised ones to their `.data`. `scale` may be float32, or packed as int64 by
    `npu_trans_quant_param`. As on the card, `device` and `dtype` have no effect.
    """

    __module__ = "torch_npu.contrib.module.quant_conv2d"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        output_dtype: torch.dtype | int,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        offset: bool = False,
        offset_x: int = 0,
        round_mode: str = "rint",
        input_dtype: int | None = None,
        weight_dtype: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if offset:
            raise ValueError("QuantConv2d: offset must be False" + ops_error(ErrCode.VALUE))
        if groups < 1:
            raise ValueError(
                f"QuantConv2d: groups must be positive, but got {groups}" + ops_error(ErrCode.VALUE)
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = _pair(kernel_size)
        self.output_dtype = output_dtype
        self.stride = _pair(stride)
        self.padding = _pair(padding)
        self.dilation = _pair(dilation)
        self.groups = groups
        self.offset_x = offset_x
        self.round_mode = round_mode
        self.input_dtype = input_dtype
        self.weight_dtype = weight_dtype
        self.weight = _frozen(out_channels, in_channels // groups, *self.kernel_size)
        self.scale = _frozen(out_channels, dtype=torch.int64)
        self.register_parameter("bias", _frozen(out_channels) if bias else None)
        self.register_parameter("offset", None)

    def forward(self, quant_conv2d_input: torch.Tensor) -> torch.Tensor:
        scale = self.scale
        if scale.dtype == torch.float32:
            scale = torch.ops.npu.npu_trans_quant_param(scale)
        output: torch.Tensor = torch.ops.npu.npu_quant_conv2d(
            quant_conv2d_input,
            self.weight,
            scale,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.offset_x,
            self.round_mode,
            self.output_dtype,
            self.bias,
            self.offset,
            self.input_dtype,
            self.weight_dtype,
        )
        return output

    def extra_repr(self) -> str:
        settings = ("kernel_size", "stride", "padding", "dilation", "groups", "output_dtype")
        shown = ", ".join(f"{name}={getattr(self, name)}" for name in settings)
        return f"{self.in_channels}, {self.out_channels}, {shown}"
