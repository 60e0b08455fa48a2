"""Region pooling and deformable convolution."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.modules.utils import _pair

from foothill import _C
from foothill.contrib._messages import require

Size = int | tuple[int, int]


class _ROIAlign(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        images: Tensor,
        rois: Tensor,
        size: Size,
        scale: float,
        samples: int,
        aligned: bool,
    ) -> Any:
        height, width = _pair(size)
        mode = 3 if aligned else 0
        ctx.save_for_backward(rois)
        ctx.settings = images.shape, width, height, scale, samples, mode
        return torch.ops.npu.npu_roi_align(images, rois, scale, height, width, samples, mode)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        if grad.size(2) != grad.size(3):
            _C.apply_rule("contrib_oblong_window", "ROIAlign", "")
        return torch.ops.npu.npu_roi_alignbk(grad, *ctx.saved_tensors, *ctx.settings), *[None] * 5


roi_align = _ROIAlign.apply


class ROIAlign(nn.Module):
    """torchvision's `RoIAlign` for [K, 5] regions, in float32, and aligned by default."""

    __module__ = "torch_npu.contrib.module.roi_align"

    def __init__(
        self, output_size: Size, spatial_scale: float, sampling_ratio: int, aligned: bool = True
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input_tensor: Tensor, rois: Tensor) -> Tensor:
        require(rois.shape[1:] == (5,), "ROIAlign", "rois must be [K, 5]", list(rois.shape))
        settings = self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        return cast(Tensor, roi_align(input_tensor.float(), rois, *settings))

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class PSROIPool(nn.Module):
    """`npu_ps_roi_pooling`, whose regions are [B, 5, K]."""

    __module__ = "torch_npu.contrib.module.ps_roi_pooling"

    def __init__(
        self,
        pooled_height: int = 7,
        pooled_width: int = 7,
        spatial_scale: float = 0.0625,
        group_size: int = 7,
        output_dim: int = 22,
    ) -> None:
        super().__init__()
        sizes = pooled_height, pooled_width, group_size
        rule = "pooled_height, pooled_width and group_size must be equal"
        require(len(set(sizes)) == 1, "PSROIPool", rule, sizes)
        self.spatial_scale = spatial_scale
        self.group_size = group_size
        self.output_dim = output_dim

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        settings = self.spatial_scale, self.group_size, self.output_dim
        return cast(Tensor, torch.ops.npu.npu_ps_roi_pooling(features, rois, *settings))

    def extra_repr(self) -> str:
        names = "spatial_scale", "group_size", "output_dim"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class ModulatedDeformConv2dFunction(torch.autograd.Function):
    """`npu_deformable_conv2d` with torchvision's offsets, which are a (y, x) pair for each tap.

    The last two arguments, if given, reorder those channels for the operator, and back.
    """

    @staticmethod
    def forward(
        ctx: Any,
        input_tensor: Tensor,
        offset_ori: Tensor,
        mask: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        with_bias: bool = False,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        sort_index_for_npu_fp: Tensor | None = None,
        sort_index_for_npu_bp: Tensor | None = None,
    ) -> Any:
        if weight.size(2) != weight.size(3):
            _C.apply_rule("contrib_oblong_window", "ModulatedDeformConv", "")
        if sort_index_for_npu_fp is None:
            moves = [offset_ori[:, 1::2], offset_ori[:, ::2]]
        else:
            moves = [offset_ori.index_select(1, sort_index_for_npu_fp)]
        x, offset = input_tensor.float(), torch.cat([each.float() for each in (*moves, mask)], 1)
        rows, columns = _pair(padding)
        window = [1, 1, *_pair(stride)], [rows, rows, columns, columns], [1, 1, *_pair(dilation)]
        ctx.settings = weight.shape[2:], *window, groups, deformable_groups
        ctx.has_bias, ctx.order = with_bias and bias is not None, sort_index_for_npu_bp
        output, samples = torch.ops.npu.npu_deformable_conv2d(
            x, weight, offset, bias, *ctx.settings
        )
        ctx.save_for_backward(x, samples, weight, offset)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        x, *others = ctx.saved_tensors
        of_x, of_weight, of_offset, of_bias = torch.ops.npu.npu_deformable_conv2dbk(
            x, grad_output, *others, *ctx.settings
        )
        across, down, of_mask = of_offset.chunk(3, 1)
        if ctx.order is None:
            of_moves = torch.stack([down, across], 2).flatten(1, 2)
        else:
            of_moves = of_offset.index_select(1, ctx.order)
        return of_x, of_moves, of_mask, of_weight, of_bias if ctx.has_bias else None, *[None] * 8


class ModulatedDeformConv(nn.Module):
    """Deformable convolution v2, in float32.

    With `pack` a convolution predicts the offsets and masks. Otherwise the input is the tuple
    (x, offset, mask).
    """

    __module__ = "torch_npu.contrib.module.deform_conv"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool = True,
        pack: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = _pair(kernel_size)
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.groups = groups
        self.deformable_groups = deformable_groups
        self.with_bias = bias
        self.pack = pack
        taps = deformable_groups * math.prod(self.kernel_size)
        self.split_num = 2 * taps
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels // groups, *self.kernel_size)
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        if pack:
            self.conv_offset = nn.Conv2d(in_channels, 3 * taps, kernel_size, stride, padding)
        self.init_param()

    def init_param(self) -> None:
        """The taps start on the grid."""
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for name, parameter in self.named_parameters():
            if name == "weight":
                nn.init.uniform_(parameter, -bound, bound)
            else:
                nn.init.zeros_(parameter)

    def forward(self, x: Any) -> Tensor:
        if self.pack:
            offset, scores = self.conv_offset(x).split(self.split_num, 1)
            x = x, offset, scores.sigmoid()
        window = self.stride, self.padding, self.dilation, self.groups, self.deformable_groups
        convolve = ModulatedDeformConv2dFunction.apply
        return cast(Tensor, convolve(*x, self.weight, self.bias, self.with_bias, *window))
