import pytest
import torch
import torch_npu
from ops.npu.quant_support import HIFLOAT8, hifloat8_round, integers, npu, pack_int4
from support import FLOATS, use_chip
from torch_npu import npu_anti_quant, npu_dynamic_mx_quant, npu_dynamic_quant, npu_quantize


def rounded(x, dtype=torch.int8):
    return x.double().round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(torch.qint8, torch.int8), (torch.uint8, torch.uint8), (torch.qint32, torch.int32)],
)
def test_quantize_divides(name, dtype, axis):
    x = (torch.randn(5, 7, 3).half() * 50).transpose(0, 2)
    scales, zeros = torch.rand(x.size(axis)), integers(x.size(axis), bound=9)
    expected = rounded(x.movedim(axis, -1) / scales + zeros, dtype).movedim(-1, axis)
    assert_same(npu_quantize(*npu(x, scales, zeros), name, axis), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_quantize_multiplies(dtype):
    x, scales, zeros = (torch.randn(size).to(dtype) * 3 for size in [(2, 3, 16), 16, 16])
    exact = x.float() * scales + zeros
    assert_same(npu_quantize(*npu(x, scales, zeros), torch.qint8, 1, False), rounded(exact))
    packed = npu_quantize(*npu(x, scales, zeros), torch.quint4x2, -1, False)
    assert_same(packed, pack_int4(rounded(exact).clamp(-8, 7)))
    assert_same(npu_quantize(*npu(x, scales, zeros), torch.int32, -1, False), packed)
    rows = scales[:3].view(1, 3, 1)
    assert_same(
        npu_quantize(*npu(x, rows, None), torch.qint8, -2, False), rounded(x.float() * rows)
    )


def test_quantize_to_float8_saturates():
    use_chip("950")
    x, scale = torch.randn(4, 50) * 100, torch.tensor([0.005])
    codes = npu_quantize(*npu(x, scale, None), HIFLOAT8)
    decoded = torch_npu.npu_dtype_cast(codes, torch.float32, HIFLOAT8)
    assert_same(decoded, hifloat8_round((x / scale).clamp(-32768, 32768)))
    assert_same(npu_anti_quant(codes, torch.ones(1).npu()), decoded.half())
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        most = torch.finfo(dtype).max
        actual = npu_quantize(*npu(x, scale, None), dtype).cpu()
        assert_same(actual.float(), (x / scale).clamp(-most, most).to(dtype).float())


def test_anti_quant():
    x, scale, offset = integers(3, 2, 16, bound=8), torch.randn(16), torch.randn(16)
    assert_same(npu_anti_quant(*npu(x, scale[:1])), (x * scale[:1]).half())
    options = {"offset": offset.npu(), "dst_dtype": torch.bfloat16, "src_dtype": torch.quint4x2}
    assert_same(
        npu_anti_quant(*npu(pack_int4(x), scale), **options), ((x + offset) * scale).bfloat16()
    )
    assert npu_anti_quant(*npu(x[:0], scale)).shape == (0, 2, 16)


@pytest.mark.parametrize("dst_type", [None, torch.quint4x2])
@pytest.mark.parametrize(
    ("mode", "axes"), [("pertoken", -1), ("perchannel", -2), ("pertensor", (0, 1, 2))]
)
def test_dynamic_quant(mode, axes, dst_type):
    use_chip("A2" if mode == "pertoken" else "950")
    x, smooth = torch.randn(2, 5, 24).half(), torch.rand(5 if axes == -2 else 24).half()
    z = x.float() * (smooth[:, None] if axes == -2 else smooth)
    scale = z.abs().amax(axes, keepdim=True) / (7 if dst_type else 127)
    y, found = npu_dynamic_quant(
        x.npu(), smooth_scales=smooth.npu(), dst_type=dst_type, quant_mode=mode
    )
    assert_same(found, torch.atleast_1d(scale.squeeze(axes)))
    assert_same(y, pack_int4(rounded(z / scale)) if dst_type else rounded(z / scale))


def test_dynamic_quant_by_channels_smooths_rows():
    use_chip("950")
    x, smooth = torch.randn(2, 5, 24).half(), torch.rand(5, 1).half()
    y, scale = npu_dynamic_quant(x.npu(), smooth_scales=smooth.npu(), quant_mode="perchannel")
    z = x.float() * smooth
    assert_same(scale, z.abs().amax(1) / 127)
    assert_same(y, rounded(z / scale.cpu()[:, None]))


def test_dynamic_quant_by_groups():
    x, smooth = torch.randn(6, 8).bfloat16(), torch.rand(3, 8).bfloat16()
    x[0] = 0
    ends = torch.tensor([2, 2, 6], dtype=torch.int32)
    y, scale = npu_dynamic_quant(x.npu(), smooth_scales=smooth.npu(), group_index=ends.npu())
    z = x.float() * smooth[[0, 0, 2, 2, 2, 2]]
    assert_same(scale, z.abs().amax(1) / 127)
    assert_same(y, rounded((z / scale.cpu()[:, None]).nan_to_num(0)))


def test_dynamic_quant_asymmetric_uses_the_whole_range():
    x = (torch.randn(7, 40) + 3).half()
    y, scale, offset = (t.cpu() for t in torch_npu.npu_dynamic_quant_asymmetric(x.npu()))
    assert y.amin(1).tolist() == [-128] * 7 and y.amax(1).tolist() == [127] * 7
    error = (y - offset[:, None]) * scale[:, None] - x
    assert (error.abs() <= 0.5001 * scale[:, None]).all()


@pytest.mark.parametrize("width", [0, 8])
@pytest.mark.parametrize("ends", [[-5, 4], [3, 2], [2, 3], [2, 2**30], [2**30, 4]])
def test_group_ends_that_cannot_be_right(ends, width):
    x, ends = torch.ones(4, width).half().npu(), torch.tensor(ends).int().npu()
    with pytest.raises(
        RuntimeError, match=r"group_index must (not fall|end at the number of rows)"
    ):
        npu_dynamic_quant(x, smooth_scales=x[:2], group_index=ends)


def test_dynamic_quant_to_hifloat8():
    use_chip("950")
    x = torch.randn(3, 40).half()
    y, scale = npu_dynamic_quant(x.npu(), dst_type=HIFLOAT8, dst_type_max=15.0)
    assert_same(scale, x.float().abs().amax(1) / 15)
    decoded = torch_npu.npu_dtype_cast(y, torch.float32, HIFLOAT8)
    assert_same(decoded, hifloat8_round(x / scale.cpu()[:, None]))


def test_mx_quant_to_float4():
    use_chip("950")
    x = torch.tensor([[12.0, -1.0, 5.0, 0.0], [torch.inf, 1, 1, 1]]).half()
    y, stored = npu_dynamic_mx_quant(x.npu())
    assert stored.tolist() == [[[128, 0]], [[255, 0]]]
    assert y[0].tolist() == [0x97, 0x04]
    with pytest.raises(NotImplementedError, match="scale_alg 2"):
        npu_dynamic_mx_quant(x.npu(), scale_alg=2)


def test_meta_tensors():
    use_chip("950")
    x = torch.empty(3, 5, 64, dtype=torch.float16, device="meta")
    results = [
        npu_quantize(x, x[0, 0], None, torch.quint4x2, -1, False),
        npu_anti_quant(x.int(), x[0, 0, :1].float()),
        *npu_dynamic_quant(x, quant_mode="perchannel"),
        *npu_dynamic_mx_quant(x),
    ]
    assert [(t.shape, t.dtype) for t in results] == [
        ((3, 5, 8), torch.int32),
        ((3, 5, 512), torch.float16),
        ((3, 5, 64), torch.int8),
        ((3, 64), torch.float32),
        ((3, 5, 32), torch.uint8),
        ((3, 5, 1, 2), torch.uint8),
    ]


def ones(*sizes, dtype=torch.float16):
    return torch.ones(sizes, dtype=dtype, device="npu")


REFUSALS = [
    (
        "A2",
        r"(?s)must be Int8, UInt8.*ERR01002",
        lambda: npu_quantize(ones(2, 4), ones(4).float(), None, torch.int16),
    ),
    (
        "A2",
        r"(?s)divded by 8.*ERR01001",
        lambda: npu_quantize(ones(2, 4), ones(4), None, torch.quint4x2, 1, False),
    ),
    (
        "A2",
        "scales must be float32 or bfloat16",
        lambda: npu_quantize(ones(2, 4), ones(4), None, torch.int8),
    ),
    (
        "A2",
        "or 4 along axis 1",
        lambda: npu_quantize(ones(2, 4), ones(3).float(), None, torch.int8),
    ),
    (
        "A2",
        "axis 2 is out of range",
        lambda: npu_quantize(ones(2, 4), ones(4).float(), None, torch.int8, 2),
    ),
    ("A2", "chips that do: 950", lambda: npu_quantize(ones(2, 4), ones(4).float(), None, HIFLOAT8)),
    (
        "310P",
        "along the last axis",
        lambda: npu_quantize(ones(2, 4), ones(2), None, torch.qint8, -2, False),
    ),
    ("A2", r"\[1\] or \[4\]", lambda: npu_anti_quant(ones(2, 4).char(), ones(2).float())),
    ("A2", "x must be int8", lambda: npu_anti_quant(ones(2, 4), ones(4).float())),
    ("A2", "input must be float16 or bfloat16", lambda: npu_dynamic_quant(ones(2, 4).float())),
    ("A2", "at least 2 dimensions", lambda: npu_dynamic_quant(ones(4))),
    (
        "A2",
        "smooth_scales must have shape",
        lambda: npu_dynamic_quant(ones(2, 4), smooth_scales=ones(2)),
    ),
    (
        "A2",
        "must end at",
        lambda: npu_dynamic_quant(ones(2, 4), smooth_scales=ones(1, 4), group_index=ones(1).int()),
    ),
    (
        "A2",
        "without this limit: 950",
        lambda: npu_dynamic_quant(ones(2, 4), quant_mode="pertensor"),
    ),
    ("910A", "chips that do", lambda: npu_dynamic_quant(ones(2, 4))),
    ("A2", "chips that do: 950", lambda: npu_dynamic_mx_quant(ones(2, 4))),
    ("950", r"(?s)block_size.*ERR01001", lambda: npu_dynamic_mx_quant(ones(2, 4), block_size=48)),
    ("950", r"(?s)axis.*ERR01001", lambda: npu_dynamic_mx_quant(ones(2, 4), axis=2)),
    ("950", r"(?s)divded by 2.*ERR01001", lambda: npu_dynamic_mx_quant(ones(2, 3))),
]


@pytest.mark.parametrize(("chip", "message", "call"), REFUSALS)
def test_refusals(chip, message, call):
    use_chip(chip)
    with pytest.raises(RuntimeError, match=message):
        call()
