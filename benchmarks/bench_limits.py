"""The machine's limits, each family's share of them, and how time grows with threads and size."""

import ctypes
import dataclasses
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case, resident_bytes

import foothill
from foothill import _C

# What to keep from the loops, so that they are the limit of the instruction set in use.
WITHHELD = {
    "avx512_vnni": ["-mno-amx-tile"],
    "avx512": ["-mno-amx-tile", "-mno-avx512vnni", "-mno-avx512bf16"],
    "avx2": ["-mno-amx-tile", "-mno-avx512f"],
}
BEYOND_CACHES = 256 << 20


@functools.cache
def loops():
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("peaks.cpp"), Path(folder, "peaks.so")
        withheld = WITHHELD.get(_C.current_isa(), [])
        subprocess.run([*compiler, *flags, *withheld, source, "-o", library], check=True)
        return ctypes.CDLL(library)


def multiply_add(kind, operations):
    """False if the processor has no instruction for it."""
    loop = getattr(loops(), kind)
    loop.restype = ctypes.c_bool
    return loop(ctypes.c_int64(int(operations)), torch.get_num_threads())


def read(tensor):
    address, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_int64(tensor.nbytes)
    loops().read_memory(address, size, torch.get_num_threads())


@dataclasses.dataclass
class Work:
    """`function` gives a tensor or a sequence of them, on either device."""

    function: Callable
    tensors: list[torch.Tensor]
    peak: str | None = None  # The multiply-add that bounds it. None stands for memory.
    flops: float | None = None
    reference: Callable | None = None  # For the CPU in float32, if `function` is not.

    def __post_init__(self):
        self.tensors = [tensor.npu() for tensor in self.tensors]

    def __call__(self):
        return as_list(self.function(*self.tensors))

    def check(self):
        wide = (tensor.cpu().float() for tensor in self.tensors)
        expected = as_list((self.reference or self.function)(*wide))
        for result, value in zip(self(), expected, strict=True):
            tolerance = max(2 * torch.finfo(result.dtype).eps, 1e-4) * value.abs().max().item()
            torch.testing.assert_close(result.cpu().float(), value, rtol=0, atol=tolerance)


def as_list(results):
    return [results] if torch.is_tensor(results) else list(results)


def randn(dtype, *shapes):
    return [torch.randn(shape).to(dtype) for shape in shapes]


def peak_for(dtype):
    """Without AMX, Intel's cores multiply bfloat16 at a lower rate than float32."""
    quick = _C.current_isa() == "amx" or "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return (
        "bfloat16"
        if dtype == torch.bfloat16 and quick and multiply_add("bfloat16", 0)
        else "float32"
    )


def bmm(dtype, batch=8, depth=512):
    tensors = randn(dtype, (batch, 512, depth), (batch, depth, 512))
    return Work(torch.bmm, tensors, peak_for(dtype), 2 * batch * 512 * depth * 512)


def convolution(dtype, batch=4, ins=128, outs=128, side=28):
    def with_gradients(x, weight, g):
        geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
        gradients = torch.ops.aten.convolution_backward(
            g, x, weight, None, *geometry, [True, True, False]
        )
        return torch.convolution(x, weight, None, *geometry), *gradients[:2]

    x, weight, g = randn(
        dtype, (batch, ins, side, side), (outs, ins, 3, 3), (batch, outs, side, side)
    )
    return Work(with_gradients, [x, weight, g], peak_for(dtype), 6 * g.numel() * ins * 9)


def attention(dtype, keys=1024):
    tensors = randn(dtype, (1, 4, 512, 128), *[(1, 4, keys, 128)] * 2)
    return Work(F.scaled_dot_product_attention, tensors, peak_for(dtype), 4 * 4 * 512 * keys * 128)


def int8_convolution(batch=8):
    shapes = (batch, 128, 28, 28), (128, 128, 3, 3)
    scale = torch_npu.npu_trans_quant_param(torch.full((128,), 2.0**-8).npu())
    return Work(
        lambda *t: torch_npu.npu_quant_conv2d(
            *t, scale, [1, 1], [1, 1], output_dtype=torch.float16
        ),
        [torch.randint(-128, 128, shape, dtype=torch.int8) for shape in shapes],
        "int8",
        2 * batch * 128 * 28 * 28 * 128 * 9,
        lambda x, weight: F.conv2d(x, weight, padding=1) * 2.0**-8,
    )


def one_row_linear():
    return Work(F.linear, randn(torch.bfloat16, (1, 8192), (BEYOND_CACHES // 2 // 8192, 8192)))


def var_mean(batch):
    return Work(lambda x: torch.var_mean(x, (0, 2, 3)), randn(torch.float32, (batch, 64, 64, 64)))


def batch_norm(batch):
    tensors = randn(torch.float32, (batch, 64, 64, 64))
    return Work(lambda x: F.batch_norm(x, None, None, training=True), tensors)


def group_norm(height):
    return Work(lambda x: F.group_norm(x, 32), randn(torch.float32, (1, 128, height, 256)))


def packing(rows):
    return Work(
        lambda x: foothill.to_physical(x, "FRACTAL_NZ"),
        randn(torch.float16, (rows, 4096)),
        reference=lambda x: x.view(rows // 16, 16, -1, 16).permute(2, 0, 1, 3),
    )


def machine_limits():
    for kind in ("float32", "bfloat16", "int8"):
        if multiply_add(kind, 0):
            run = functools.partial(multiply_add, kind, 1e9)
            yield Case("limits", f"{kind} multiply-add", run, {}, lambda: None, flops=1e9)
    memory = torch.ones(BEYOND_CACHES, dtype=torch.uint8, device="npu")
    yield Case(
        "limits", "reading memory", lambda: read(memory), {}, lambda: None, bytes=BEYOND_CACHES
    )


def share(name, work):
    if work.peak is None:
        largest = max(work.tensors, key=torch.numel)
        limit = {"reading memory": lambda: read(largest)}
        return Case("shares", name, work, {}, work.check, limit, bytes=largest.nbytes)
    limit = {f"{work.peak} multiply-add": lambda: multiply_add(work.peak, work.flops)}
    known = multiply_add(work.peak, 0)
    return Case("shares", name, work, {}, work.check, limit if known else {}, work.flops)


def two_threads(name, work):
    def on(threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        work()
        torch.set_num_threads(before)

    return Case("two threads", name, lambda: on(2), {"one thread": lambda: on(1)}, work.check)


def scratch_megabytes(work):
    """Resident memory that a call adds beyond its results, to within a huge page for each.

    The first call has made what lasts: packed weights, and each thread's fixed tiles.
    """
    work()
    torch.npu.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak.
    before = resident_bytes("VmRSS")
    results = sum(result.nbytes for result in work())
    return max(resident_bytes("VmHWM") - before - results, 0) / 2**20


def ten_times(name, make, size):
    """Ten small calls have data of their own, so that they too outgrow the caches."""
    large, small = make(10 * size), [make(size) for _ in range(10)]

    def check():
        large.check()
        return f"{scratch_megabytes(small[0]):.0f} MB, then {scratch_megabytes(large):.0f} MB"

    limit = {"ten small calls": lambda: [work() for work in small]}
    return Case("ten times the size", name, large, {}, check, limit)


def cases():
    _C.switch_chip("950", False)
    yield from machine_limits()

    dtypes = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16")}
    computing = {
        f"{name} {label}": make(dtype)
        for name, make in [
            ("bmm", bmm),
            ("conv2d with backward", convolution),
            ("attention", attention),
        ]
        for label, dtype in dtypes.items()
    } | {"int8 convolution": int8_convolution()}
    yield from map(share, computing, computing.values())
    yield share("linear bfloat16, one row", one_row_linear())
    yield share("var_mean", var_mean(BEYOND_CACHES >> 20))
    yield from map(two_threads, computing, computing.values())

    half = torch.bfloat16
    yield ten_times("var_mean, batch", var_mean, 8)
    yield ten_times("batch norm, batch", batch_norm, 4)
    yield ten_times("group norm, height", group_norm, 32)
    yield ten_times("bmm, batch", lambda n: bmm(half, batch=n), 2)
    yield ten_times("bmm, depth", lambda n: bmm(half, batch=2, depth=n), 1024)
    yield ten_times("conv2d with backward, batch", lambda n: convolution(half, batch=n), 2)
    yield ten_times("conv2d with backward, filters", lambda n: convolution(half, 2, 512, n, 7), 256)
    yield ten_times("attention, keys", lambda n: attention(half, keys=n), 1024)
    yield ten_times("int8 convolution, batch", int8_convolution, 4)
    yield ten_times("FRACTAL_NZ packing, rows", packing, 512)
