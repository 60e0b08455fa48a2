"""The quantised linear layers, for inference.

Their parameters start uninitialised, and most in the default float dtype: assign the quantised ones
to their `.data`. As on the card, `dtype` has no effect.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn

from foothill.contrib._messages import deprecated, wrong_type


def _frozen(*sizes: int, is_present: bool = True, **options: Any) -> Any:
    return nn.Parameter(torch.empty(sizes, **options), requires_grad=False) if is_present else None


class LinearQuant(nn.Module):
    """`npu_quant_matmul` with an [out, in] weight of int8, or of int4 packed in int32.

    As on the card, `device` has no effect.
    """

    __module__ = "torch_npu.contrib.module.linear_quant"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        offset: bool = False,
        pertoken_scale: bool = False,
        device: Any = None,
        dtype: Any = None,
        output_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.output_dtype = output_dtype
        self.weight = _frozen(out_features, in_features)
        self.scale = _frozen(out_features)
        self.offset = _frozen(out_features, is_present=offset, dtype=torch.float32)
        self.pertoken_scale = _frozen(out_features, is_present=pertoken_scale, dtype=torch.float32)
        self.bias = _frozen(out_features, is_present=bias, dtype=torch.int32)

    def forward(self, linear_quant_input: Tensor) -> Tensor:
        dtypes = linear_quant_input.dtype, self.weight.dtype
        if dtypes not in ((torch.int8, torch.int8), (torch.int32, torch.int32)):
            rule = "input and weight must be both int8 or both int32"
            raise wrong_type(type(self).__name__, rule, dtypes, ValueError)
        scale = self.scale
        takes_floats = self.pertoken_scale is not None or self.output_dtype in (
            torch.bfloat16,
            torch.int32,
        )
        if scale.dtype == torch.float32 and not takes_floats:
            scale = torch.ops.npu.npu_trans_quant_param(scale, self.offset)
        output = torch.ops.npu.npu_quant_matmul(
            linear_quant_input,
            self.weight.mT,
            scale,
            offset=self.offset,
            pertoken_scale=self.pertoken_scale,
            bias=self.bias,
            output_dtype=self.output_dtype,
        )
        return cast(Tensor, output)


_A8W8_DTYPES = {
    "scale": (torch.int64, torch.float32, torch.bfloat16),
    "offset": (torch.float32,),
    "pertoken_scale": (torch.float32,),
    "bias": (torch.int32, torch.bfloat16, torch.float16, torch.float32),
    "output_dtype": (torch.int8, torch.float16, torch.bfloat16),
}


class LinearA8W8Quant(LinearQuant):
    """The older `LinearQuant`, which takes fewer dtypes."""

    __module__ = "torch_npu.contrib.module.linear_a8w8_quant"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        offset: bool = False,
        pertoken_scale: bool = False,
        device: Any = None,
        dtype: Any = None,
        output_dtype: torch.dtype | None = None,
    ) -> None:
        parts = {"bias": bias, "offset": offset, "pertoken_scale": pertoken_scale}
        super().__init__(in_features, out_features, **parts, output_dtype=output_dtype)
        deprecated("module.LinearA8W8Quant", "torch_npu.contrib.module.LinearQuant")

    def forward(self, linear_quant_input: Tensor) -> Tensor:
        for name, allowed in _A8W8_DTYPES.items():
            value = getattr(self, name)
            dtype = value.dtype if isinstance(value, Tensor) else value
            if dtype not in (None, *allowed):
                raise wrong_type(
                    "LinearA8W8Quant", f"{name} must be in {allowed}", dtype, ValueError
                )
        return super().forward(linear_quant_input)


class LinearWeightQuant(nn.Module):
    """`npu_weight_quant_batchmatmul` with an [out, in] weight. Group scales are [out, groups]."""

    __module__ = "torch_npu.contrib.module.linear_weight_quant"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        antiquant_offset: bool = False,
        quant_scale: bool = False,
        quant_offset: bool = False,
        antiquant_group_size: int = 0,
        inner_precise: int = 0,
        weight_dtype: int | None = None,
    ) -> None:
        super().__init__()
        self.antiquant_group_size = antiquant_group_size
        self.inner_precise = inner_precise
        self.weight_dtype = weight_dtype
        self.weight = _frozen(out_features, in_features, device=device)
        (
            self.antiquant_scale,
            self.antiquant_offset,
            self.quant_scale,
            self.quant_offset,
            self.bias,
        ) = (
            _frozen(out_features, is_present=each, device=device)
            for each in (True, antiquant_offset, quant_scale, quant_offset, bias)
        )

    def forward(self, x: Tensor) -> Tensor:
        output = torch.ops.npu.npu_weight_quant_batchmatmul(
            x,
            self.weight.mT,
            self.antiquant_scale.t(),
            None if self.antiquant_offset is None else self.antiquant_offset.t(),
            self.quant_scale,
            self.quant_offset,
            self.bias,
            self.antiquant_group_size,
            self.inner_precise,
            weight_dtype=self.weight_dtype,
        )
        return cast(Tensor, output)
