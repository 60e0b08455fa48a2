"""Quantised operators. Each int8 peer's error is the most steps by which it misses exact sums."""

import contextlib
import functools
import warnings

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case, near

from foothill import _C

HIFLOAT8 = torch_npu.hifloat8

# ResNet-50's distinct layers: channels in and out, image size, kernel and stride.
RESNET = [
    (3, 64, 224, 7, 2),
    *[(64, 64, 56, 1, 1), (64, 64, 56, 3, 1), (64, 256, 56, 1, 1), (256, 64, 56, 1, 1)],
    *[
        layer
        for width, size in [(128, 28), (256, 14), (512, 7)]
        for layer in [
            (2 * width, width, 2 * size, 1, 1),
            (width, width, 2 * size, 3, 2),
            (2 * width, 4 * width, 2 * size, 1, 2),
            (width, 4 * width, size, 1, 1),
            (4 * width, width, size, 1, 1),
            (width, width, size, 3, 1),
        ]
    ],
]
DEPTHWISE = [(32, 32, 112, 3, 1), (144, 144, 56, 3, 2), (576, 576, 14, 3, 1)]


def integers(*sizes):
    return torch.randint(-128, 128, sizes, dtype=torch.int8)


@contextlib.contextmanager
def engine(name):
    before, torch.backends.quantized.engine = torch.backends.quantized.engine, name
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch has deprecated its quantised tensors.
        yield
    torch.backends.quantized.engine = before


def engine_conv(name, x, weight, geometry, step):
    """A prepacked, channels-last convolution. Its output is uint8 in units of `step`."""
    with engine(name):
        codes = torch.quantize_per_tensor(x.float(), 1.0, 128, torch.quint8)
        codes = codes.contiguous(memory_format=torch.channels_last)
        filters = torch.quantize_per_tensor(weight.float(), 1.0, 0, torch.qint8)
        packed = torch.ops.quantized.conv2d_prepack(filters, None, *geometry)
    return functools.partial(torch.ops.quantized.conv2d.new, codes, packed, step, 128)


class Layer:
    def __init__(self, batch, channels, filters, size, kernel, stride, groups=1):
        self.name = f"{batch}x{channels}x{size}x{size} to {filters}, {kernel}x{kernel}/{stride}"
        self.input_shape = batch, channels, size, size
        self.weight_shape = filters, channels // groups, kernel, kernel
        self.geometry = [stride] * 2, [kernel // 2] * 2, [1, 1], groups
        self.flops = 2 * batch * (size // stride) ** 2 * torch.Size(self.weight_shape).numel()

    def on_npu(self, x, weight, scale, **options):
        packed = torch_npu.npu_trans_quant_param(torch.full((len(weight),), scale).npu())
        return functools.partial(
            torch_npu.npu_quant_conv2d, x, weight, packed, *self.geometry, **options
        )

    def in_float32(self, x, weight):
        return functools.partial(F.conv2d, x.float(), weight.float(), None, *self.geometry)


def int8_conv(family, layer):
    x, weight = integers(*layer.input_shape), integers(*layer.weight_shape)
    ours = layer.on_npu(x.npu(), weight.npu(), 2.0**-8, output_dtype=torch.float16)
    step = 200 * weight[0].numel() ** 0.5  # The output's range is then 4.7 deviations.
    engines = {
        name: engine_conv(name.lower(), x, weight, layer.geometry, step)
        for name in ("oneDNN", "QNNPACK")
        if name.lower() in torch.backends.quantized.supported_engines
    }
    float32 = layer.in_float32(x, weight)

    def check():
        exact = F.conv2d(x.double(), weight.double(), None, *layer.geometry)
        assert torch.equal(ours().cpu(), (exact.float() * 2.0**-8).half())
        steps = (exact / step).clamp(-128, 127)
        errors = {name: run().int_repr() - 128.0 - steps for name, run in engines.items()}
        errors["float32"] = (float32() - exact) / step
        return "errors " + ", ".join(f"{k} {v.abs().max():.2g}" for k, v in errors.items())

    return Case(family, layer.name, ours, engines | {"float32": float32}, check, flops=layer.flops)


def hifloat8_conv(layer):
    shapes = layer.input_shape, layer.weight_shape
    codes = [torch_npu.npu_dtype_cast(torch.randn(shape).npu(), HIFLOAT8) for shape in shapes]
    x, weight = (torch_npu.npu_dtype_cast(c, torch.float32, HIFLOAT8).cpu() for c in codes)
    dtypes = {"input_dtype": HIFLOAT8, "weight_dtype": HIFLOAT8, "output_dtype": torch.float32}
    ours, peer = layer.on_npu(*codes, 1.0, **dtypes), layer.in_float32(x, weight)

    def check():
        torch.testing.assert_close(ours().cpu(), peer(), rtol=1e-5, atol=1e-3)

    return Case(
        "HiFloat8 convolution", layer.name, ours, {"float32": peer}, check, flops=layer.flops
    )


def hifloat8_cast(dtype):
    x = torch.randn(near((1 << 24,))).to(dtype)
    on_npu, spare = x.npu(), torch.empty_like(x)
    ours = functools.partial(torch_npu.npu_dtype_cast, on_npu, HIFLOAT8)

    def check():
        decoded = torch_npu.npu_dtype_cast(ours(), dtype, HIFLOAT8).cpu()
        precise = x.abs().clamp(0.125, 15) == x.abs()
        torch.testing.assert_close(decoded[precise], x[precise], rtol=1 / 16, atol=0)

    peers = {"to float8_e4m3fn": lambda: x.to(torch.float8_e4m3fn)}
    name = f"{len(x) >> 20}M {str(dtype).removeprefix('torch.')}"
    return Case("HiFloat8 cast", name, ours, peers, check, {"a copy": lambda: spare.copy_(x)})


def int8_matmul(m, k, n):
    x, weight = integers(m, k), integers(k, n)
    operands = x.npu(), weight.npu(), torch.ones(1).npu()
    ours = functools.partial(torch_npu.npu_quant_matmul, *operands, output_dtype=torch.int32)
    peers = {
        "_int_mm": functools.partial(torch._int_mm, x, weight),
        "float32": functools.partial(torch.mm, x.float(), weight.float()),
    }

    def check():
        exact = x.double() @ weight.double()
        assert torch.equal(ours().cpu().double(), exact)
        return "errors " + ", ".join(f"{k} {(v() - exact).abs().max():g}" for k, v in peers.items())

    return Case("int8 matmul", f"{m}x{k}x{n}", ours, peers, check, flops=2 * m * k * n)


def weight_only_matmul(m, k, n):
    x, weight, scale = torch.randn(m, k).bfloat16(), integers(k, n), torch.rand(n).bfloat16() / 128
    ours = functools.partial(
        torch_npu.npu_weight_quant_batchmatmul, x.npu(), weight.npu(), scale.npu()
    )
    peer = functools.partial(torch.mm, x.float(), weight * scale.float())

    def check():
        torch.testing.assert_close(ours().cpu().float(), peer(), rtol=2**-8, atol=1e-3)

    name = f"{m}x{k}x{n}"
    return Case("weight-only matmul", name, ours, {"float32": peer}, check, flops=2 * m * k * n)


def dynamic_quant(rows, columns):
    x = torch.randn(rows, columns).half()
    ours = functools.partial(torch_npu.npu_dynamic_quant, x.npu())

    def composed():
        scale = x.abs().amax(1).float() / 127
        return (x / scale[:, None]).round_().to(torch.int8), scale

    def check():
        torch.testing.assert_close(ours(), composed(), rtol=0, atol=0, check_device=False)

    return Case("dynamic quantisation", f"{rows}x{columns}", ours, {"composed": composed}, check)


def cases():
    _C.switch_chip("950", False)
    layers = [
        Layer(*near((batch, channels, filters, size)), kernel, stride)
        for batch in (1, 8)
        for channels, filters, size, kernel, stride in RESNET
    ]
    for layer in layers:
        yield int8_conv("int8 convolution", layer)
    for layer in DEPTHWISE:
        yield int8_conv("int8 depthwise", Layer(1, *layer, groups=layer[0]))
    yield from map(hifloat8_conv, layers)
    yield from map(hifloat8_cast, (torch.float32, torch.bfloat16))
    for product in (int8_matmul, weight_only_matmul):
        for m in (1, 16, 256):
            yield product(m, 2048, 4096)
    yield dynamic_quant(512, 4096)
