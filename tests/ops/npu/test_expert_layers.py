"""Quantised grouped products, alone and fused with other steps, against float64."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.npu.quant_support import pack_int4
from support import on_npu, use_chip

E4M3, E8M0 = torch.float8_e4m3fn, torch_npu.float8_e8m0fnu
COUNTS = torch.tensor([2, 0, 5])
EXPERTS = torch.arange(3).repeat_interleave(COUNTS)
M, K, N = 7, 128, 256
FLOAT4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]).double()


def codes(*sizes, most=128):
    return torch.randint(-most, most, sizes, dtype=torch.int8)


def words(scales):
    return scales.view(torch.int32).long()


def by_expert(x, weight):
    return (x.double()[:, None] @ weight.double()[EXPERTS])[:, 0]


def grouped(x, weight, **options):
    options = {"group_list": COUNTS, "group_list_type": 1, "group_type": 0, **options}
    lists = {
        name: [value] for name, value in options.items() if "scale" in name and "dtype" not in name
    }
    options = {"split_item": 2, "output_dtype": torch.float32} | options | lists
    return torch_npu.npu_grouped_matmul([x.npu()], [weight.npu()], **on_npu(options))[0]


def assert_near(actual, expected, tolerance=1e-5):
    scale = tolerance * expected.abs().max().item()
    torch.testing.assert_close(actual.cpu().double(), expected.double(), rtol=0, atol=scale)


def microscaled(*sizes, axis):
    """float8 codes, their MX scales, and the values of both."""
    values = torch.randn(sizes).to(E4M3)
    blocks = list(sizes)
    blocks[axis] //= 32
    exponents = torch.randint(124, 130, blocks)
    exact = values.double() * (exponents - 127.0).exp2().repeat_interleave(32, axis)
    return values, exponents.unflatten(axis, (-1, 2)).movedim(axis + 1, -1).byte(), exact


def int4_weight(blocks):
    """Packed codes, their scales, the weight that they stand for, and its assist matrix."""
    values, scale = codes(3, K, N, most=8), torch.randn(3, blocks, N)
    exact = values * scale.double().repeat_interleave(K // blocks, 1)
    return pack_int4(values), words(scale), exact, 8 * exact.sum(1).float()


@pytest.mark.parametrize("blocks", [1, 4])
def test_integers_by_int4(blocks):
    weight, scale, exact, assist = int4_weight(blocks)
    x, rows, offset = codes(M, K), torch.randn(M), torch.randn(3, blocks, N)
    y = grouped(x, weight, scale=scale, per_token_scale=rows, bias=[assist + 100], offset=[offset])
    shifted = exact + offset.repeat_interleave(K // blocks, 1)
    assert_near(y, (by_expert(x, shifted) + 100) * rows[:, None])
    x = codes(M, K, most=8)
    y = grouped(pack_int4(x), weight, scale=scale, per_token_scale=rows)
    assert_near(y, by_expert(x, exact) * rows[:, None])


def test_narrow_floats():
    use_chip("950")
    (x, x_scale, left), (w, w_scale, right) = (
        microscaled(M, K, axis=1),
        microscaled(3, K, N, axis=1),
    )
    bias, rows, columns = torch.randn(3, N), torch.randn(M), torch.randn(3, N)
    mx = {"per_token_scale": x_scale, "per_token_scale_dtype": E8M0}
    y = grouped(x, w, scale=w_scale, scale_dtype=E8M0, bias=[bias], **mx)
    assert_near(y, by_expert(left, right) + bias[EXPERTS])
    y = grouped(x, w, scale=columns, per_token_scale=rows)
    assert_near(y, by_expert(x, w) * rows[:, None] * columns[EXPERTS])
    blocks = torch.randn(3, 1, 2)
    y = grouped(x, w, scale=blocks, per_token_scale=rows[:, None])
    assert_near(y, by_expert(x, w.double() * blocks.repeat_interleave(128, 2)) * rows[:, None])

    nibbles = torch.randint(16, (3, K, N))
    packed = (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).byte()
    right = FLOAT4[nibbles] * (w_scale.mT.flatten(1, 2) - 127.0).exp2().repeat_interleave(32, 1)
    options = {"antiquant_scale": w_scale, "weight_dtype": torch_npu.float4_e2m1fn_x2}
    assert_near(grouped(x, packed, **options, **mx), by_expert(left, right))
    assert_near(grouped(x.bfloat16(), packed, **options), by_expert(x, right))


def test_gradients_of_the_weights_accumulate():
    x, grad, sums = torch.randn(M, 5).half(), torch.randn(M, 6).half(), torch.randn(15, 6)
    parts = zip(
        x.double().split(COUNTS.tolist()), grad.double().split(COUNTS.tolist()), strict=True
    )
    products = torch.cat([a.t() @ b for a, b in parts])
    total, operands = sums.npu(), on_npu([x, grad, COUNTS.cumsum(0)])
    assert torch_npu.npu_grouped_matmul_add_(total, *operands) is total
    assert_near(total, sums + products)
    assert_near(torch_npu.npu_grouped_matmul_add(total, *operands), sums + 2 * products)


def test_float8_groups_along_k():
    use_chip("950")
    ends, sums = torch.tensor([40, 40, 170]), torch.randn(3, 4, 6)
    x1, x2 = torch.randn(170, 4).to(E4M3).t(), torch.randn(170, 6).to(E4M3)
    group = torch.bucketize(torch.arange(170), ends, right=True)

    def expected(left, right):
        left, right = x1.double() * left, x2.double() * right
        return torch.stack([left[:, group == g] @ right[group == g] for g in range(3)])

    each, columns = torch.randn(3), torch.randn(3, 6)
    y = torch_npu.npu_add_quant_gmm(*on_npu([sums, x1, x2, columns, ends]), x1_scale=each.npu())
    assert_near(y, sums + expected(each[group], columns[group]))

    left, right = (
        torch.randint(124, 130, (4, 5, 2)).byte(),
        torch.randint(124, 130, (5, 6, 2)).byte(),
    )
    begin = torch.tensor([0, 40, 40])[group]
    block = 2 * (begin // 64 + group) + (torch.arange(170) - begin) // 32
    exact = expected(
        *((e - 127.0).exp2() for e in (left.flatten(1)[:, block], right.mT.flatten(0, 1)[block]))
    )
    options = {"group_list": ends, "group_list_type": 0, "group_type": 2}
    y = grouped(
        x1,
        x2,
        scale=right,
        per_token_scale=left,
        scale_dtype=E8M0,
        per_token_scale_dtype=E8M0,
        **options,
    )
    assert_near(y, exact)


def swiglu(sums):
    gate, linear = sums.chunk(2, 1)
    return F.silu(gate) * linear


def assert_int8_rows(result, exact):
    assert_near(result[1], exact.abs().amax(1) / 127)
    assert (result[0].cpu() - exact / result[1].cpu()[:, None]).abs().max() < 0.51


def test_swiglu_quant_of_int8_in_each_layout():
    torch.npu.config.allow_internal_format = True
    x, weight, rows, columns = codes(M, K), codes(3, K, N), torch.rand(M) / 1e4, torch.randn(3, N)
    exact = swiglu(by_expert(x, weight) * rows[:, None] * columns[EXPERTS])
    cast = torch_npu.npu_format_cast(weight.npu(), 29)
    tiles = weight.view(3, K // 16, 16, N // 32, 32).permute(0, 3, 1, 2, 4).contiguous().npu()
    x, rows, columns, ends = on_npu([x, rows, columns, COUNTS.cumsum(0)])
    for each in (cast, tiles, cast.view(tiles.shape)):
        assert_int8_rows(
            torch_npu.npu_grouped_matmul_swiglu_quant(x, each, ends, columns, rows), exact
        )
        assert_int8_rows(
            torch_npu.npu_grouped_matmul_swiglu_quant_v2(x, [each], [columns], rows, ends), exact
        )


def test_swiglu_quant_of_int4_and_mx():
    def fused(x, weight, scale, x_scale, **options):
        arguments = on_npu([x, weight, scale, x_scale, COUNTS])
        return torch_npu.npu_grouped_matmul_swiglu_quant_v2(
            *arguments, group_list_type=1, **on_npu(options)
        )

    weight, scale, exact, assist = int4_weight(2)
    x, rows, smooth = codes(M, K, most=8), torch.rand(M) / 100, torch.randn(3, N // 2)
    exact = swiglu(by_expert(x, exact) * rows[:, None])
    assert_int8_rows(
        fused(x, [weight], [scale], rows, weight_assist_matrix=[assist], dequant_mode=1), exact
    )
    assert_int8_rows(
        fused(pack_int4(x), [weight], [scale], rows, smooth_scale=smooth), exact * smooth[EXPERTS]
    )

    use_chip("950")
    (x, x_scale, left), (w, w_scale, right) = (
        microscaled(M, K, axis=1),
        microscaled(3, K, N, axis=1),
    )
    options = {"x_scale_dtype": E8M0, "weight_scale_dtype": E8M0, "quant_dtype": E4M3}
    y, scales = fused(x, list(w), list(w_scale), x_scale, dequant_mode=2, quant_mode=2, **options)
    exact = swiglu(by_expert(left, right)).unflatten(1, (2, 2, 32))
    assert torch.equal(scales.cpu().double(), (exact.abs().amax(3).log2().floor() - 8).exp2())
    wanted = (exact / scales.cpu().double()[..., None]).clamp(-448, 448).flatten(1)
    torch.testing.assert_close(y.cpu().double(), wanted, rtol=2**-4, atol=2**-9)


def test_finalize_routing():
    x, weight, rows, columns = (
        codes(M + 1, K),
        codes(3, K, N),
        torch.randn(M + 1),
        torch.randn(3, N),
    )
    logit, shared = torch.rand(M + 1), 1e4 * torch.randn(2, N).bfloat16()
    owners = torch.tensor([3, 0, 0, 1, 3, 3, 0, -1])  # No expert has the last row.
    options = {"scale": columns, "pertoken_scale": rows, "logit": logit, "row_index": owners}
    options |= {"shared_input": shared, "shared_input_weight": 0.5, "shared_input_offset": 1}
    y = torch_npu.npu_grouped_matmul_finalize_routing(
        *on_npu([x, weight, COUNTS]), output_bs=5, **on_npu(options)
    )
    terms = by_expert(x[:M], weight) * columns[EXPERTS] * (rows * logit)[:M, None]
    assert_near(y, F.pad(shared.double() / 2, (0, 0, 1, 2)).index_add(0, owners[:M], terms))


@pytest.mark.parametrize("mode", ["measured", "pertoken", "pertensor"])
def test_quantise_multiply_and_dequantise(mode):
    use_chip("310P")
    x, smooth, weight, columns = (
        torch.randn(M, K).half(),
        torch.rand(K).half(),
        codes(3, N, K),
        torch.rand(3, N),
    )
    values = x.float() * smooth
    scale = (
        values.abs().amax(1) / 127
        if mode == "measured"
        else torch.rand(M if mode == "pertoken" else 1) / 50
    )
    options = {} if mode == "measured" else {"x_scale": scale.npu(), "quant_mode": mode}
    arguments = on_npu([x, weight, columns, COUNTS.cumsum(0)])
    y = torch_npu.npu_quant_grouped_matmul_dequant(*arguments, smooth_scale=smooth.npu(), **options)
    quantised = (values / scale[:, None]).round().clamp(-128, 127)
    assert_near(y, by_expert(quantised, weight.mT) * scale[:, None] * columns[EXPERTS], 2**-10)


ACTIVATIONS = {
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "fastgelu": lambda x: x * (1.702 * x).sigmoid(),
    "swiglu": lambda x: F.silu(x[..., :6]) * x[..., 6:],
    "geglu": lambda x: F.gelu(x[..., :6]) * x[..., 6:],
    "reglu": lambda x: F.relu(x[..., :6]) * x[..., 6:],
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_ffn(name):
    shapes = [(2, 3, 8), (8, 12), (6 if name.endswith("glu") else 12, 8), (12,), (8,)]
    x, w1, w2, b1, b2 = (torch.randn(shape).half() for shape in shapes)
    y = torch_npu.npu_ffn(
        *on_npu([x, w1, w2]), name, bias1=b1.npu(), bias2=b2.npu(), inner_precise=1
    )
    assert_near(y, ACTIVATIONS[name](x.double() @ w1.double() + b1) @ w2.double() + b2, 2**-9)


def test_quantised_ffn_with_experts():
    w1, w2 = codes(3, 8, 12, most=4), codes(3, 12, 8, most=4)
    s1, o1, s2, o2 = (torch.randn(3, n).half() for n in (12, 12, 8, 8))
    x = torch.randn(M, 8).half()
    options = {
        "antiquant_scale1": s1,
        "antiquant_offset1": o1,
        "antiquant_scale2": s2,
        "antiquant_offset2": o2,
    }
    y = torch_npu.npu_ffn(
        *on_npu([x, w1, w2]), "relu", expert_tokens=COUNTS.tolist(), **on_npu(options)
    )
    hidden = by_expert(x, (w1 + o1.double()[:, None]) * s1[:, None]).relu()
    assert_near(y, by_expert(hidden, (w2 + o2.double()[:, None]) * s2[:, None]), 2**-9)

    # Every step before the last is exact in float16.
    x, bias, last = codes(M, 8, most=8), codes(3, 12).int(), torch.randn(3, 8)
    scale, offset = torch.tensor([0.5, 1, 4]), torch.tensor([-3.0, 0, 2])
    options = {"bias1": bias, "scale": scale, "offset": offset}
    options |= {"deq_scale1": torch.full((3, 12), 0.25), "deq_scale2": last}
    ends = COUNTS.cumsum(0).tolist()
    y = torch_npu.npu_ffn(*on_npu([x, w1, w2]), "relu", expert_tokens_index=ends, **on_npu(options))
    hidden = ((by_expert(x, w1) + bias[EXPERTS]) / 4).relu() * scale[EXPERTS, None] + offset[
        EXPERTS, None
    ]
    assert_near(y, by_expert(hidden.round().clamp(-128, 127), w2) * last[EXPERTS], 2**-10)
