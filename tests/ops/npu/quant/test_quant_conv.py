import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.npu.quant_support import HIFLOAT8, hifloat8_round, integers, npu, truncated
from support import FLOATS, use_chip
from torch_npu.contrib.module import QuantConv2d


def reference(x, weight, scale, bias=None, stride=1, pads=(0, 0), dilation=1, groups=1, fill=0):
    """The float32 result. Float64 holds every sum exactly."""
    padded = F.pad(x.double(), (pads[1], pads[1], pads[0], pads[0]), value=fill)
    bias = None if bias is None else bias.double()
    sums = F.conv2d(padded, weight.double(), bias, stride, 0, dilation, groups)
    return sums.float() * truncated(scale)[:, None, None]


def conv(x, weight, scale, *settings, output_dtype=torch.float16, **options):
    x, weight, scale = npu(x, weight, scale)
    packed = torch_npu.npu_trans_quant_param(scale)
    options = {name: npu(value)[0] for name, value in options.items()}
    return torch_npu.npu_quant_conv2d(
        x, weight, packed, *settings, output_dtype=output_dtype, **options
    ).cpu()


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=40)
@given(
    kernel=pairs(1, 4),
    strides=pairs(1, 5),
    pads=pairs(0, 3),
    dilations=pairs(1, 3),
    spare=pairs(0, 20),
    widths=st.sampled_from([(1, 1), (1, 2), (1, 5), (3, 9), (17, 4), (32, 20)]),
    groups=st.integers(1, 3),
    offset_x=st.integers(-128, 127),
    threads=st.integers(1, 3),
)
def test_int8_is_exact(
    isa, kernel, strides, pads, dilations, spare, widths, groups, offset_x, threads
):
    torch.set_num_threads(threads)
    size = [
        max(d * (k - 1) + 1 - 2 * p, 1) + s
        for k, d, p, s in zip(kernel, dilations, pads, spare, strict=True)
    ]
    x = integers(2, groups * widths[0], *size)
    weight = integers(groups * widths[1], widths[0], *kernel)
    scale = torch.randn(len(weight)) / 100
    bias = integers(len(weight), bound=10_000, dtype=torch.int32)
    geometry = strides, pads, dilations, groups, offset_x
    actual = conv(x, weight, scale, *geometry, bias=bias)
    assert torch.equal(actual, reference(x, weight, scale, bias, *geometry).half())


def test_int8_keeps_the_last_unit_of_a_huge_sum(isa):
    x = torch.full((1, 4096, 3, 4), -128, dtype=torch.int8)
    weight = torch.full((2, 4096, 3, 3), -128, dtype=torch.int8)
    bias = torch.tensor([1 - 4096 * 9 * 128 * 128, 0], dtype=torch.int32)
    assert conv(x, weight, torch.ones(2), bias=bias).flatten().tolist() == [
        1,
        1,
        torch.inf,
        torch.inf,
    ]


def test_one_weight_serves_geometries_that_pack_it_differently(isa):
    x, weight, scale = integers(2, 18, 9, 11), integers(7, 18, 3, 3), torch.rand(7) / 100
    kept = weight.npu()
    for stride, dilation in [(1, 1), (2, 1), (1, 2), (1, 1)]:
        geometry = (stride, stride), (1, 1), (dilation, dilation)
        expected = reference(x, weight, scale, None, *geometry).half()
        assert torch.equal(conv(x, kept, scale, *geometry), expected)


def test_strided_and_empty_tensors():
    x, weight, scale = integers(2, 9, 7, 6), integers(3, 3, 6, 8), torch.rand(4) / 50
    views = [lambda t: t.permute(0, 3, 1, 2)[..., 1:], lambda t: t.permute(3, 2, 0, 1)[::2]]
    actual = conv(views[0](x.npu()), views[1](weight.npu()), scale)
    assert torch.equal(actual, reference(views[0](x), views[1](weight), scale).half())
    assert conv(views[0](x)[:0], views[1](weight), scale).shape == (0, 4, 7, 4)


@pytest.mark.parametrize("groups", [1, 6])
@pytest.mark.parametrize("output_dtype", [*FLOATS, HIFLOAT8])
def test_hifloat8(output_dtype, groups):
    use_chip("950")
    x, weight = (
        hifloat8_round(torch.randn(2, 6, 9, 11)),
        hifloat8_round(torch.randn(12, 6 // groups, 3, 3)),
    )
    scale, bias = torch.rand(12), torch.randn(12)
    codes = [torch_npu.npu_dtype_cast(t.npu(), HIFLOAT8) for t in (x, weight)]
    options = {"input_dtype": HIFLOAT8, "weight_dtype": HIFLOAT8, "bias": bias}

    def run(dtype):
        return conv(
            codes[0],
            codes[1].view(torch.int8),
            scale,
            2,
            1,
            1,
            groups,
            0,
            "round",
            output_dtype=dtype,
            **options,
        )

    exact = run(torch.float32)
    torch.testing.assert_close(exact, reference(x, weight, scale, bias, 2, (1, 1), 1, groups))
    if output_dtype == HIFLOAT8:
        decoded = torch_npu.npu_dtype_cast(run(HIFLOAT8).npu(), torch.float32, HIFLOAT8)
        assert torch.equal(decoded.cpu(), hifloat8_round(exact))
    else:
        assert torch.equal(run(output_dtype), exact.to(output_dtype))


@pytest.mark.parametrize("output_dtype", FLOATS)
def test_float8(output_dtype):
    use_chip("950")
    x, weight = (torch.randn(size).to(torch.float8_e4m3fn) for size in [(2, 5, 8, 8), (7, 5, 2, 3)])
    scale = torch.rand(7)
    actual = conv(x, weight, scale, output_dtype=output_dtype)
    torch.testing.assert_close(actual, reference(x, weight, scale).to(output_dtype))


def layer():
    module = QuantConv2d(4, 6, 3, torch.float16, padding=1, offset_x=3)
    module.weight.data = integers(6, 4, 3, 3)
    module.scale.data = torch.rand(6) / 100
    module.bias.data = integers(6, dtype=torch.int32)
    return module.npu()


def assert_layer_is_right(module, x):
    weight, scale, bias = (parameter.cpu() for parameter in module.parameters())
    expected = reference(x, weight, scale, bias, pads=(1, 1), fill=3).half()
    assert torch.equal(module(x.npu()).cpu(), expected)


WRITES = {
    "in place": lambda m: m.weight.neg_(),
    "through a view": lambda m: m.weight[1, :2].zero_(),
    "through .data": lambda m: m.weight.data.add_(1),
    "assigning .data": lambda m: setattr(m.weight, "data", integers(6, 4, 3, 3).npu()),
    "load_state_dict": lambda m: m.load_state_dict(layer().state_dict()),
    "out=": lambda m: torch.neg(m.weight.flip(0), out=m.weight.data),
    "the storage": lambda m: m.weight.untyped_storage().fill_(2),
    "another dtype": lambda m: m.weight.data.view(torch.uint8).bitwise_not_(),
    "transposing": lambda m: m.weight.data.copy_(m.weight.mT.clone()),
    "restriding": lambda m: setattr(m.weight, "data", m.weight.data.mT),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_changed_weight_is_seen(write):
    module, x = layer(), integers(1, 4, 5, 5)
    for _ in range(2):
        assert_layer_is_right(module, x)
        WRITES[write](module)
    assert_layer_is_right(module, x)


def test_module_starts_as_on_the_card():
    module = QuantConv2d(4, 6, 3, torch.float16, groups=2)
    shapes = {name: (p.shape, p.dtype, p.requires_grad) for name, p in module.named_parameters()}
    assert list(shapes.items()) == [
        ("weight", ((6, 2, 3, 3), torch.float32, False)),
        ("scale", ((6,), torch.int64, False)),
        ("bias", ((6,), torch.float32, False)),
    ]
    assert module.offset is None and module.stride == (1, 1)
    with pytest.raises(ValueError, match="ERR01003"):
        QuantConv2d(4, 6, 3, torch.float16, offset=True)


def test_module_survives_copying_and_saving():
    module, x, file = layer(), integers(1, 4, 5, 5), io.BytesIO()
    assert_layer_is_right(module, x)
    torch.save(module, file)
    assert b"foothill" not in pickle.dumps(module.cpu())
    file.seek(0)
    assert_layer_is_right(copy.deepcopy(torch.load(file, weights_only=False)), x)


def test_compiles_with_symbolic_sizes():
    module = layer()
    compiled = torch.compile(module, backend="aot_eager", dynamic=True, fullgraph=True)
    for size in (5, 8):
        x = integers(2, 4, size, size + 1).npu()
        assert torch.equal(compiled(x), module(x))


def call_with(changes, device="npu"):
    arguments = {
        "input": integers(1, 4, 5, 5),
        "weight": integers(6, 4, 3, 3),
        "scale": torch.ones(6, dtype=torch.int64),
        "output_dtype": torch.float16,
    }
    moved = {k: v.to(device) if torch.is_tensor(v) else v for k, v in (arguments | changes).items()}
    return torch_npu.npu_quant_conv2d(**moved)


HIFLOAT8_OPERANDS = {"input_dtype": HIFLOAT8, "weight_dtype": HIFLOAT8}
PARAM, TYPE, VALUE, KERNEL = "ERR01001", "ERR01002", "ERR01003", "ERR00100"

# The changes, and the code before Ascend 950 and on it. "" is an error that has no code, and None
# no error.
REFUSALS = [
    ({"input": integers(4, 5, 5)}, "", PARAM),
    ({"input": integers(1, 4, 5, 5, 1)}, VALUE, VALUE),
    ({"pads": [0, 0, 0]}, VALUE, VALUE),
    ({"strides": [1, 0]}, "", PARAM),
    ({"strides": -1}, VALUE, VALUE),
    ({"pads": -1}, VALUE, VALUE),
    ({"dilations": 0}, VALUE, VALUE),
    ({"dilations": 2**62}, VALUE, VALUE),
    ({"weight": integers(6, 4, 3, 0)}, "", VALUE),
    ({"weight": integers(6, 4, 6, 6), "strides": 2}, "", ""),
    ({"groups": 0}, VALUE, VALUE),
    ({"groups": 2}, VALUE, VALUE),
    ({"weight": integers(6, 1, 3, 3), "groups": 4}, VALUE, VALUE),
    ({"offset_x": 128}, VALUE, VALUE),
    ({"scale": torch.ones(5, dtype=torch.int64)}, VALUE, VALUE),
    ({"bias": torch.ones(1, 6, dtype=torch.int32)}, VALUE, VALUE),
    ({"scale": torch.ones(6)}, TYPE, TYPE),
    ({"bias": torch.ones(6)}, TYPE, TYPE),
    ({"weight": torch.ones(6, 4, 3, 3)}, TYPE, TYPE),
    ({"output_dtype": None}, "", TYPE),
    ({"output_dtype": torch.float32}, "", TYPE),
    ({"output_dtype": torch_npu.float16}, "", TYPE),
    ({"offset": torch.ones(6)}, None, PARAM),
    ({"input_dtype": HIFLOAT8}, None, PARAM),
    ({"input_dtype": 292, "weight_dtype": 292}, None, PARAM),
    (HIFLOAT8_OPERANDS, TYPE, None),
    (HIFLOAT8_OPERANDS | {"input": torch.ones(1, 4, 5, 5)}, TYPE, PARAM),
    (HIFLOAT8_OPERANDS | {"offset_x": 1}, TYPE, None),
    (HIFLOAT8_OPERANDS | {"output_dtype": HIFLOAT8}, "", None),
    ({"strides": 64}, KERNEL, KERNEL),
    ({"pads": 256}, KERNEL, KERNEL),
]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: ",".join(case[0]))
@pytest.mark.parametrize("device", ["npu", "meta"])
def test_refusals(case, device):
    changes, *codes = case
    for chip, code in zip(["A2", "950"], codes, strict=True):
        use_chip(chip)
        if code is None:
            assert call_with(changes, device).shape[:2] == (1, 6)
            continue
        with pytest.raises(RuntimeError, match="npu_quant_conv2d") as error:
            call_with(changes, device)
        assert code in str(error.value) if code else "ERR" not in str(error.value), chip


def test_chips():
    use_chip("310P")
    assert call_with({}).shape == (1, 6, 3, 3)
    with pytest.raises(RuntimeError, match="1 wide"):
        call_with({"strides": [1, 3]})
    use_chip("910A")
    with pytest.raises(RuntimeError, match="chips that do"):
        call_with({})
    use_chip("910A", lenient=True)
    assert call_with(HIFLOAT8_OPERANDS | {"output_dtype": torch.float32}).dtype == torch.float32


def test_packed_scales():
    def pack(scale, offset=None, mode=0):
        offset = offset and torch.tensor(offset).npu()
        return torch_npu.npu_trans_quant_param(torch.tensor(scale).npu(), offset, mode).tolist()

    assert pack([1.0, 0.1, -0.5]) == [70369809530880, 70369781006336, 70371948625920]
    assert pack([1.0], [-1.0, 0.5]) == [140601114755072, 70369809530880]
    assert pack([1.0], [999.0]) == pack([1.0], [255.0])
    assert pack([[1 + 0.75 / 1024]], mode=1) == pack([[1 + 1 / 1024]])
    for scale, offset in [([1.0] * 2, [0.0] * 3), ([[1.0]], [0.0]), (1.0, None), ([], None)]:
        with pytest.raises(RuntimeError, match=VALUE):
            pack(scale, offset)
    with pytest.raises(RuntimeError, match=r"0 or 1, but got 2$"):
        pack([1.0], mode=2)
