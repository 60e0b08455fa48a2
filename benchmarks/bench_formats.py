"""Packing and unpacking the blocked layouts, transposing, and products with a FRACTAL_NZ weight."""

import torch
import torch_npu
from harness import Case
from torch_npu import Format

import foothill

LAYOUTS = [
    (Format.FRACTAL_NZ, (4096, 4096)),
    (Format.FRACTAL_NZ, (8, 1000, 1000)),
    (Format.NC1HWC0, (16, 64, 56, 56)),
    (Format.NC1HWC0, (64, 1024, 7, 7)),
    (Format.FRACTAL_Z, (1024, 512, 3, 3)),
    (Format.NDC1HWC0, (4, 64, 16, 28, 28)),
    (Format.FRACTAL_Z_3D, (512, 256, 3, 3, 3)),
    (Format.NDHWC, (4, 64, 16, 28, 28)),
]


def layout_cases(format, shape, dtype):
    plain = torch.randint(-100, 100, shape, dtype=torch.int8).to(dtype).npu()
    physical = foothill.to_physical(plain, format)
    name = f"{format} {'x'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}"

    def check():
        assert foothill.from_physical(physical, shape, format).cpu().equal(plain.cpu())

    limits = {"a copy": physical.clone}
    yield Case(
        "layouts", f"pack {name}", lambda: foothill.to_physical(plain, format), {}, check, limits
    )
    yield Case(
        "layouts",
        f"unpack {name}",
        lambda: foothill.from_physical(physical, shape, format),
        {},
        check,
        limits,
    )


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
    for format, shape in LAYOUTS:
        for dtype in (torch.int8, torch.float16, torch.float32):
            yield from layout_cases(format, shape, dtype)
    for dtype in (torch.float16, torch.float32):
        for shape in [(768, 3072), (48, 256, 64), (8, 3136, 96)]:
            yield transposing_case(shape, dtype)
    for dtype in (torch.float16, torch.float32):
        for rows in (8, 32, 256):
            yield weight_case(rows, 768, 3072, dtype)
