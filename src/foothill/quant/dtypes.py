"""Ascend's dtype numbers, and the low-level casts that take them."""

import enum

import torch

from foothill.errors import ErrCode, ops_error


class DType(enum.IntEnum):
    """256 plus the device's own number. Below 256, operators read PyTorch's numbers."""

    float32 = 256
    float16 = 257
    int8 = 258
    int32 = 259
    uint8 = 260
    int16 = 262
    uint16 = 263
    uint32 = 264
    int64 = 265
    uint64 = 266
    float64 = 267
    bool = 268
    string = 269
    complex64 = 272
    complex128 = 273
    bfloat16 = 283
    int4 = 285
    uint1 = 286
    complex32 = 289
    hifloat8 = 290
    float8_e5m2 = 291
    float8_e4m3fn = 292
    float8_e8m0fnu = 293
    float6_e3m2 = 294
    float6_e2m3 = 295
    float4_e2m1fn_x2 = 296
    float4_e1m2fn_x2 = 297


# As `torch_npu` exports them: plain integers.
NUMBERS = {dtype.name: dtype.value for dtype in DType}

_BITS_8 = (DType.hifloat8, DType.float8_e5m2, DType.float8_e4m3fn)


def _check_eight_bits(function: str, name: str, number: int) -> None:
    if number not in _BITS_8:
        raise RuntimeError(
            f"{function}: {name} must be hifloat8, float8_e5m2 or float8_e4m3fn, but got {number}"
            + ops_error(ErrCode.TYPE)
        )


def cast_to_fp8(input: torch.Tensor, otype: int) -> torch.Tensor:
    _check_eight_bits("cast_to_fp8", "otype", otype)
    codes: torch.Tensor = torch.ops.npu.npu_dtype_cast(input, int(otype))
    return codes


def cast_to_fp8_noalloc(input: torch.Tensor, output: torch.Tensor, otype: int) -> None:
    if output.shape != input.shape or output.element_size() != 1:
        raise RuntimeError(
            f"cast_to_fp8_noalloc: output must have one-byte elements and shape {list(input.shape)}"
            f", but is {output.dtype} of shape {list(output.shape)}" + ops_error(ErrCode.PARAM)
        )
    output.view(torch.uint8).copy_(cast_to_fp8(input, otype).view(torch.uint8))


def cast_from_fp8(input: torch.Tensor, itype: int, otype: int) -> torch.Tensor:
    _check_eight_bits("cast_from_fp8", "itype", itype)
    values: torch.Tensor = torch.ops.npu.npu_dtype_cast(input, int(otype), int(itype))
    return values
