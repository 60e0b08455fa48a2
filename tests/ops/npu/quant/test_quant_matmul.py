import pytest
import torch
import torch_npu
from ops.npu.quant_support import HIFLOAT8, hifloat8_round, integers, npu, pack_int4, truncated
from support import use_chip


def on_npu(operator):
    def call(*arguments, **options):
        options = dict(zip(options, npu(*options.values()), strict=True))
        return operator(*npu(*arguments), **options).cpu()

    return call


quant_matmul = on_npu(torch_npu.npu_quant_matmul)
weight_only = on_npu(torch_npu.npu_weight_quant_batchmatmul)


def to_int8(x):
    return x.round().clamp(-128, 127).to(torch.int8)


@pytest.mark.parametrize(
    ("left", "right"),
    [((), ()), ((3,), ()), ((), (3,)), ((2, 1), (5,)), ((4, 1, 3), (1, 2, 1))],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_sums_are_exact(isa, left, right, transposed):
    x1, x2 = integers(*left, 9, 70), integers(*right, 70, 53)
    bias = integers(53, dtype=torch.int32)
    stored = x2.mT.contiguous().npu().mT if transposed else x2
    actual = quant_matmul(x1, stored, torch.ones(1), bias=bias, output_dtype=torch.int32)
    assert torch.equal(actual, x1.int() @ x2.int() + bias)


def test_float32_scale_is_packed_for_int8_and_float16():
    x1, x2, scale, offset = (
        integers(2, 5, 40),
        integers(40, 30),
        torch.rand(30) / 300,
        torch.randn(30) * 9,
    )
    bias = integers(2, 1, 30, dtype=torch.int32)
    exact = (x1.int() @ x2.int() + bias) * truncated(scale)
    packed = torch_npu.npu_trans_quant_param(*npu(scale, offset))
    for given in (scale, packed):
        assert torch.equal(
            quant_matmul(x1, x2, given, bias=bias, output_dtype=torch.float16), exact.half()
        )
    assert torch.equal(
        quant_matmul(x1, x2, scale, offset=offset, bias=bias), to_int8(exact + offset.round())
    )
    assert torch.equal(quant_matmul(x1, x2, packed, bias=bias), to_int8(exact + offset.round()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_per_token_scale_and_float_bias(dtype):
    x1, x2, scale, rows = integers(3, 5, 40), integers(40, 30), torch.rand(30) / 99, torch.rand(5)
    bias = torch.randn(30).bfloat16()
    actual = quant_matmul(x1, x2, scale, pertoken_scale=rows, bias=bias, output_dtype=dtype)
    assert torch.equal(actual, ((x1.int() @ x2.int()) * scale * rows[:, None] + bias).to(dtype))


def int4_layouts(weight):
    """Packed along n, and the transposed view of one packed along k."""
    pack = torch_npu.npu_convert_weight_to_int4pack
    assert torch.equal(pack(weight.int().npu()).cpu(), pack_int4(weight))
    return pack(weight.int().npu()), pack(weight.int().npu().T.contiguous()).T


def test_int4():
    x1, x2, scale = integers(5, 64, bound=8), integers(64, 24, bound=8), torch.rand(24)
    scales, offsets, rows = torch.rand(2, 24), torch.randn(2, 24).half(), torch.rand(5)
    weight = (x2.double() + offsets.repeat_interleave(32, 0)) * scales.repeat_interleave(32, 0)
    for packed in int4_layouts(x2):
        actual = quant_matmul(pack_int4(x1), packed, scale, output_dtype=torch.float16)
        assert torch.equal(actual, ((x1.int() @ x2.int()) * truncated(scale)).half())
        actual = quant_matmul(
            pack_int4(x1), packed, scale, pertoken_scale=rows, output_dtype=torch.bfloat16
        )
        assert torch.equal(actual, ((x1.int() @ x2.int()) * scale * rows[:, None]).bfloat16())
        options = {"offset": offsets, "pertoken_scale": rows, "group_sizes": [0, 0, 32]}
        actual = quant_matmul(pack_int4(x1), packed, scales, output_dtype=torch.float16, **options)
        torch.testing.assert_close(actual, (x1.double() @ weight * rows[:, None]).half())


def test_float8():
    use_chip("950")
    x1, x2, scale, bias = torch.randn(2, 5, 40), torch.randn(40, 9), torch.rand(9), torch.randn(9)
    options = {"bias": bias, "output_dtype": torch.float32}
    a, b = x1.to(torch.float8_e4m3fn), x2.to(torch.float8_e5m2)
    torch.testing.assert_close(
        quant_matmul(a, b, scale, **options), a.float() @ b.float() * truncated(scale) + bias
    )
    a, b = (torch_npu.npu_dtype_cast(x.npu(), HIFLOAT8) for x in (x1, x2))
    actual = quant_matmul(a, b, scale, x1_dtype=HIFLOAT8, x2_dtype=HIFLOAT8, **options)
    torch.testing.assert_close(
        actual, hifloat8_round(x1) @ hifloat8_round(x2) * truncated(scale) + bias
    )
    whole = torch.tensor([0.5])
    actual = quant_matmul(
        a, b, scale, pertoken_scale=whole, x1_dtype=HIFLOAT8, x2_dtype=HIFLOAT8, **options
    )
    torch.testing.assert_close(actual, hifloat8_round(x1) @ hifloat8_round(x2) * scale / 2 + bias)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("scale_shape", "group"), [((1,), 0), ((1, 72), 0), ((3, 72), 32)])
def test_weight_only(dtype, scale_shape, group):
    x, weight = torch.randn(88, 7).to(dtype).T, integers(88, 72, bound=8)
    scale, offset = (torch.randn(scale_shape).to(dtype) / 8 for _ in range(2))
    bias = torch.randn(72).to(torch.float16 if dtype == torch.float16 else torch.float32)
    rows = torch.arange(88) // group if group else ...
    exact = x.double() @ ((weight.double() + offset[rows]) * scale[rows]) + bias
    for stored in (weight, weight.T.contiguous().npu().T, *int4_layouts(weight)):
        actual = weight_only(x, stored, scale, offset, bias=bias, antiquant_group_size=group)
        torch.testing.assert_close(actual, exact.to(dtype))


def test_weight_only_requantises():
    x, weight, scale = integers(4, 64, bound=4).half(), integers(64, 64), torch.full((64,), 0.25)
    out_scale, out_offset = torch.rand(64) / 4, torch.randn(64)
    exact = x.float() @ weight.float() * scale
    actual = weight_only(x, weight, scale.half(), None, out_scale, out_offset)
    assert torch.equal(actual, to_int8(exact * truncated(out_scale) + out_offset.round()))
    packed = torch_npu.npu_trans_quant_param(scale.npu())
    assert torch.equal(weight_only(x, weight.T.contiguous().npu().T, packed), exact.half())


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_weight_only_takes_batches_on_310p(batch):
    use_chip("310P")
    x, weight = integers(2, 3, 16, 5, bound=4).half().mT, integers(*batch, 16, 8, bound=4)
    actual = weight_only(x, weight, torch.full((8,), 0.5).half())
    assert torch.equal(actual, (x.float() @ weight.float() / 2).half())


def test_310p_runs_a_dynamically_quantised_layer():
    use_chip("310P")
    x, weight, scale = torch.randn(4, 64).half(), integers(32, 64), torch.rand(32) / 99
    codes, rows = torch_npu.npu_dynamic_quant(x.npu())
    stored = torch_npu.npu_format_cast(weight.npu(), 29).t()
    actual = quant_matmul(codes, stored, scale, pertoken_scale=rows, output_dtype=torch.float16)
    exact = (codes.cpu().int() @ weight.T.int()) * scale * rows.cpu()[:, None]
    assert torch.equal(actual, exact.half())


def test_a_changed_weight_is_seen():
    x, weight, one = integers(3, 8, bound=4), integers(8, 16, bound=4).npu(), torch.ones(1)
    for _ in range(3):
        expected = (x.int() @ weight.cpu().int()).half()
        assert torch.equal(quant_matmul(x, weight, one, output_dtype=torch.float16), expected)
        assert torch.equal(weight_only(x.half(), weight, one.half()), expected)
        weight.data[2:5].add_(1)


def test_there_is_no_gradient():
    x = torch.ones(2, 8, dtype=torch.float16, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"derivative .* is not implemented"):
        weight_only(x, integers(8, 4), torch.ones(4).half()).sum().backward()


def test_compiles_with_symbolic_sizes():
    weight, scale = npu(integers(16, 8), torch.rand(8))

    def layer(x):
        codes, rows = torch_npu.npu_dynamic_quant(x)
        y = torch_npu.npu_quant_matmul(
            codes, weight, scale, pertoken_scale=rows, output_dtype=torch.float16
        )
        return y, torch_npu.npu_weight_quant_batchmatmul(x, weight, scale.half())

    compiled = torch.compile(layer, backend="aot_eager", dynamic=True, fullgraph=True)
    for rows in (3, 5):
        x = torch.randn(rows, 16).half().npu()
        torch.testing.assert_close(compiled(x), layer(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": torch.ones(6).half()}, "scale must be float32, bfloat16 or int64"),
        ({"bias": torch.ones(6)}, "has a kernel, but got .* bias float32"),
        ({"output_dtype": torch.float32}, "with output float32"),
        ({"output_dtype": torch.uint8}, "cannot give uint8"),
        ({"x1": torch.ones(2, 8)}, "x1 must be int8"),
        ({"x1": integers(8)}, "at least 2 dimensions"),
        ({"x1": integers(2, 7)}, "cannot multiply rows of 7"),
        ({"x1": integers(2, 2, 8), "x2": integers(3, 8, 6)}, "do not broadcast"),
        ({"x1": integers(1, 65536), "x2": integers(65536, 6)}, "65535"),
        ({"scale": torch.ones(5)}, r"scale must have shape \[6\]"),
        ({"bias": integers(2, 1, 6).int()}, r"bias must have shape \[6\]"),
        ({"pertoken_scale": torch.ones(3), "output_dtype": torch.float16}, r"shape \[2\]"),
        ({"group_sizes": [1, 2]}, "three sizes"),
        ({"y_scale": torch.ones(6).long()}, "needs a float4 x2"),
    ],
)
def test_matmul_refusals(changes, message):
    with pytest.raises(RuntimeError, match=message):
        quant_matmul(
            **{"x1": integers(2, 8), "x2": integers(8, 6), "scale": torch.ones(6)} | changes
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": torch.ones(2, 64)}, "x must be float16 or bfloat16"),
        ({"x": torch.ones(1, 2, 64).half()}, "must be 2-D"),
        ({"antiquant_scale": torch.ones(6)}, "antiquant_scale must have the dtype of x"),
        ({"antiquant_scale": torch.ones(2, 6).half()}, "antiquant_scale must have shape"),
        ({"antiquant_offset": torch.ones(1).half()}, "antiquant_offset must have shape"),
        ({"weight": integers(2, 64, 6)}, "2-D or have the batch of x"),
        ({"antiquant_group_size": 64}, "multiple of 32 below K"),
        ({"antiquant_group_size": 32}, r"shape \[2, 6\]"),
        ({"bias": torch.ones(6)}, "bias must be float16"),
        ({"quant_offset": torch.ones(6)}, "needs quant_scale"),
        ({"weight": integers(8, 6).int()}, "transposed view"),
    ],
)
def test_weight_only_refusals(changes, message):
    arguments = {
        "x": torch.ones(2, 64).half(),
        "weight": integers(64, 6),
        "antiquant_scale": torch.ones(6).half(),
    }
    with pytest.raises(RuntimeError, match=message):
        weight_only(**arguments | changes)


def test_int4_packing_keeps_the_low_bits_and_the_format():
    torch.npu.config.allow_internal_format = True
    weight = integers(32, 64, bound=99, dtype=torch.int32)
    packed = torch_npu.npu_convert_weight_to_int4pack(torch_npu.npu_format_cast(weight.npu(), 29))
    assert torch_npu.get_npu_format(packed) == torch_npu.Format.FRACTAL_NZ
    assert torch.equal(packed.cpu(), pack_int4(weight))
