"""Transposing copies, and products with a FRACTAL_NZ weight."""

import torch
import torch_npu
from harness import Case
from torch_npu import Format


def transposing_case(shape, dtype):
    x = torch.randn(shape).to(dtype)
    on_npu = x.npu()
    return Case(
        "contiguous() of a transposed view",
        f"{'x'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}",
        on_npu.mT.contiguous,
        {"PyTorch": x.mT.contiguous},
        lambda: torch.testing.assert_close(on_npu.mT.contiguous().cpu(), x.mT, rtol=0, atol=0),
        {"a copy": on_npu.clone},
    )


def weight_case(rows, depth, columns, dtype):
    x, weight = (
        torch.randn(rows, depth).to(dtype).npu(),
        torch.randn(columns, depth).to(dtype).npu(),
    )
    blocked = torch_npu.npu_format_cast(weight, Format.FRACTAL_NZ)
    linear = torch.nn.functional.linear
    return Case(
        "linear with a FRACTAL_NZ weight",
        f"{rows}x{depth}x{columns} {str(dtype).removeprefix('torch.')}",
        lambda: linear(x, blocked),
        {"the ND weight": lambda: linear(x, weight)},
        lambda: torch.testing.assert_close(
            linear(x, blocked), linear(x, weight), rtol=1e-2, atol=1e-2
        ),
    )


def cases():
    for dtype in (torch.float16, torch.float32):
        for shape in [(768, 3072), (48, 256, 64), (8, 3136, 96)]:
            yield transposing_case(shape, dtype)
    for dtype in (torch.float16, torch.float32):
        for rows in (8, 32, 256):
            yield weight_case(rows, 768, 3072, dtype)
