"""Products whose scales change along the sum, and the variants of npu_quant_matmul."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.npu.quant_support import (
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    HIFLOAT8,
    MAGNITUDES,
    hifloat8_round,
    integers,
    pack_int4,
    run,
    truncated,
    values_of,
)
from support import use_chip
from torch_npu import npu_quant_matmul

MX = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0}


@pytest.fixture(autouse=True)
def on_a_950():
    use_chip("950")


def assert_near(actual, exact):
    step = max(torch.finfo(actual.dtype).eps, 1e-5)
    torch.testing.assert_close(actual.double(), exact, rtol=step, atol=1e-6 * exact.abs().max())


def codes_and_values(kind, *sizes):
    if kind == E2M1:
        codes = torch.randint(256, (*sizes[:-1], sizes[-1] // 2), dtype=torch.uint8)
    elif kind == HIFLOAT8:
        values = hifloat8_round(torch.randn(sizes))
        return run(torch_npu.npu_dtype_cast, values, HIFLOAT8), values.double()
    else:
        codes = (torch.randn(sizes) * 8).to(kind)
    return codes, values_of(codes, kind)


def microscaled_operand(kind, sizes, axis):
    """Codes, their scales for blocks along an axis of the last two, and what they stand for."""
    codes, values = codes_and_values(kind, *sizes)
    rows = values.movedim(axis, -1)
    length = rows.shape[-1]
    stored = torch.randint(124, 130, (*rows.shape[:-1], -(-length // 64) * 2), dtype=torch.uint8)
    exact = rows * (2 ** (stored.double() - 127)).repeat_interleave(32, -1)[..., :length]
    scales = stored.unflatten(-1, (-1, 2)).movedim(-2, axis - 1).contiguous()
    return codes, scales, exact.movedim(-1, axis)


def stored_either_way(kind, sizes, axis, transposed):
    if not transposed:
        return microscaled_operand(kind, sizes, axis)
    codes, scales, exact = microscaled_operand(kind, (*sizes[:-2], *sizes[:-3:-1]), -3 - axis)
    return codes.mT, scales.transpose(-3, -2), exact.mT


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize("kinds", [(E4M3, E5M2), (E2M1, E2M1), (E4M3, E2M1)])
@pytest.mark.parametrize("batches", [((), ()), ((2,), ()), ((2, 1), (3,))])
def test_mx_scales(batches, kinds, transposed):
    x1, left, a = stored_either_way(kinds[0], (*batches[0], 6, 80), -1, transposed[0])
    x2, right, b = stored_either_way(kinds[1], (*batches[1], 80, 70), -2, transposed[1])
    named = {f"x{i}_dtype": E2M1 for i, kind in enumerate(kinds, 1) if kind == E2M1}
    bias = torch.randn(70)
    options = {"bias": bias, "output_dtype": torch.float32, "group_sizes": [1, 1, 32]}
    y = run(npu_quant_matmul, x1, x2, right, pertoken_scale=left, **MX, **named, **options)
    assert_near(y, a @ b + bias)


def test_mx_scales_by_their_dtype_and_with_flattened_pairs():
    x1, left, a = microscaled_operand(E4M3, (6, 80), -1)
    x2, right, b = microscaled_operand(E4M3, (10, 80), -1)
    left, right = (scales.flatten(1).view(torch.float8_e8m0fnu) for scales in (left, right))
    y = run(npu_quant_matmul, x1, x2.T, right.T, pertoken_scale=left, output_dtype=torch.bfloat16)
    assert_near(y, a @ b.T)


@pytest.mark.parametrize("rows", [1, 128])
@pytest.mark.parametrize("kind", [E4M3, HIFLOAT8, torch.int8])
def test_scales_for_blocks(kind, rows):
    (x1, a), (x2, b) = codes_and_values(kind, 130, 300), codes_and_values(kind, 300, 200)
    left, right = torch.randn(-(-130 // rows), 3), torch.randn(3, 2)
    named = {"x1_dtype": kind, "x2_dtype": kind} if kind == HIFLOAT8 else {}
    options = {"output_dtype": torch.float32, "group_sizes": [rows, 128, 128], **named}
    a = a * torch.kron(left, torch.ones(rows, 128))[:130, :300]
    b = b * torch.kron(right, torch.ones(128, 128))[:300, :200]
    assert_near(run(npu_quant_matmul, x1, x2, right, pertoken_scale=left, **options), a @ b)


def test_block_sizes_follow_from_the_scales():
    (x1, a), (x2, b) = codes_and_values(E5M2, 3, 256), codes_and_values(E5M2, 256, 128)
    left, right = torch.randn(3, 2), torch.randn(2, 1)
    y = run(npu_quant_matmul, x1, x2, right, pertoken_scale=left, output_dtype=torch.float32)
    assert_near(y, a * left.repeat_interleave(128, 1) @ (b * right.repeat_interleave(128, 0)))


def packed(scales):
    return truncated(scales).view(torch.int32).long()


def test_int8_by_int4():
    x1, x2, tokens = integers(3, 512), integers(512, 16, bound=8), torch.rand(3, 1)
    scales = truncated(torch.rand(2, 16) / 8)
    weight = x2.double() * scales.repeat_interleave(256, 0)
    options = {"pertoken_scale": tokens, "output_dtype": torch.float32}
    for offset in (None, 8 * weight.sum(0).float()):
        y = run(npu_quant_matmul, x1, pack_int4(x2), packed(scales), offset=offset, **options)
        assert_near(y, x1.double() @ weight * tokens)
    options |= {"pertoken_scale": tokens[:, 0], "x2_dtype": torch_npu.int4}
    y = run(npu_quant_matmul, x1, pack_int4(x2).view(torch.int8), scales[0], **options)
    assert_near(y, x1.double() @ x2.double() * scales[0] * tokens)


def test_float4_packed_in_float32():
    codes, weight = codes_and_values(E2M1, 64, 16)
    x2 = run(torch_npu.npu_convert_weight_to_int4pack, weight.float())
    assert x2.dtype == torch.float32 and torch.equal(x2.view(torch.uint8), codes)

    x1, a = codes_and_values(E4M3, 3, 64)
    scales, last = torch.rand(2, 16).bfloat16(), truncated(torch.rand(1, 16))
    options = {"y_scale": packed(last), "group_sizes": [0, 0, 32], "output_dtype": torch.bfloat16}
    y = run(npu_quant_matmul, x1, x2, scales, **options)
    assert_near(y, a @ (weight * scales.repeat_interleave(32, 0)) * last)

    stored = torch.randint(124, 130, (2, 16), dtype=torch.uint8)
    y = run(torch_npu.npu_weight_quant_batchmatmul, a.half(), x2, stored, antiquant_group_size=32)
    assert_near(y, a @ (weight * 2 ** (stored.double() - 127).repeat_interleave(32, 0)))


def test_packing_cuts_what_float4_does_not_hold():
    weight = torch.tensor([[2.9, -5.9, 7.9, 8, 0.7, 0.75, 0.25, torch.nan]])
    codes = run(torch_npu.npu_convert_weight_to_int4pack, weight)
    assert values_of(codes, E2M1).tolist() == [[2, -4, MAGNITUDES[E2M1][-1], 0, 0.5, 0, 0, 0]]


def test_weight_quant_preprocess_keeps_values_and_strides():
    x2, right, _ = stored_either_way(E2M1, (128, 16), -2, transposed=True)
    weight, scales, offset, bias = torch_npu.npu_weight_quant_preprocess(
        x2.npu(), right.npu(), E4M3, E2M1, E8M0, bias=torch.ones(16).npu(), x_scale_dtype=E8M0
    )
    for result, given in [(weight, x2), (scales, right), (bias, torch.ones(16))]:
        assert result.stride() == given.stride() and torch.equal(result.cpu(), given)
    assert torch_npu.get_npu_format(weight) == 50 and offset is None


def test_add_quant_matmul():
    x1, left, a = stored_either_way(E4M3, (6, 80), -1, transposed=True)
    x2, right, b = microscaled_operand(E5M2, (80, 10), -2)
    start = torch.randn(6, 10)
    options = {"x1_scale": left, "x1_scale_dtype": E8M0, "x2_scale_dtype": E8M0}
    assert_near(run(torch_npu.npu_add_quant_matmul, start, x1, x2, right, **options), start + a @ b)
    total = start.npu()
    run(torch_npu.npu_add_quant_matmul_, total, x1, x2, right, **options)
    assert_near(total.cpu(), start + a @ b)


@pytest.mark.parametrize("transposed", [False, True])
def test_transpose_quant_batchmatmul_with_mx_scales(transposed):
    x1, left, a = microscaled_operand(E4M3, (5, 2, 128), -1)
    x2, right, b = microscaled_operand(E4M3, (2, 6, 128), -1)
    if not transposed:
        x2, right = x2.mT.contiguous(), right.transpose(1, 2).contiguous()
    y = run(
        torch_npu.npu_transpose_quant_batchmatmul,
        x1,
        x2,
        torch.bfloat16,
        x1_scale=left.view(torch.float8_e8m0fnu),
        x2_scale=right.view(torch.float8_e8m0fnu),
        group_sizes=[0, 0, 32],
        perm_x2=[0, 2, 1] if transposed else None,
    )
    assert_near(y, torch.einsum("mbk,bnk->mbn", a, b))


def test_transpose_quant_batchmatmul_of_hifloat8():
    (x1, a), (x2, b) = codes_and_values(HIFLOAT8, 5, 4, 8), codes_and_values(HIFLOAT8, 4, 8, 6)
    left, right = 2.0 ** integers(5, bound=2), 2.0 ** integers(6, bound=2)
    exact = torch.einsum("mbk,bkn,m,n->mbn", a, b, left.double(), right.double())
    options = {"x1_scale": left, "x2_scale": right, "x1_dtype": HIFLOAT8, "x2_dtype": HIFLOAT8}
    multiply = torch_npu.npu_transpose_quant_batchmatmul
    codes = run(multiply, x1, x2, HIFLOAT8, **options)
    values = run(torch_npu.npu_dtype_cast, codes, torch.float32, HIFLOAT8)
    assert torch.equal(values.double(), hifloat8_round(exact))
    use_chip("950", lenient=True)
    split = run(multiply, x1, x2, torch.float16, batch_split_factor=2, **options)
    assert_near(split, torch.stack(exact.flatten(1).chunk(2, 1)))


def test_dual_level_quant_matmul():
    use_chip("950", lenient=True)
    x1, inner1, a = microscaled_operand(E2M1, (3, 600), -1)
    x2, inner2, b = microscaled_operand(E2M1, (5, 600), -1)
    outer1, outer2, bias = torch.randn(3, 2), torch.randn(2, 5), torch.randn(5)
    y = run(
        torch_npu.npu_dual_level_quant_matmul, x1, x2, outer1, outer2, inner1, inner2, bias=bias
    )
    block = torch.arange(600) // 512
    assert_near(y, a * outer1[:, block] @ (b.T * outer2[block]) + bias)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("bias_dtype", [torch.int32, torch.bfloat16])
def test_quant_matmul_gelu(bias_dtype, approximate):
    use_chip("A2")
    x1, x2, bias = integers(2, 5, 40), integers(40, 16), integers(16, bound=3).to(bias_dtype)
    rows, columns = torch.rand(5), torch.rand(16) / 1e4
    mode = {"none": "gelu_erf", "tanh": "gelu_tanh"}[approximate]
    y = run(torch_npu.npu_quant_matmul_gelu, x1, x2, rows, columns, bias=bias, approximate=mode)
    sums, scale = x1.double() @ x2.double(), rows[:, None].double() * columns
    inner = (sums + bias) * scale if bias_dtype == torch.int32 else sums * scale + bias
    assert y.dtype == (torch.float16 if bias_dtype == torch.int32 else torch.bfloat16)
    assert_near(y, F.gelu(inner, approximate=approximate))


def test_quant_matmul_reduce_sum():
    use_chip("A2", lenient=True)
    x1, x2 = integers(3, 5, 40), integers(3, 40, 6)
    rows, columns = torch.rand(3, 5), torch.rand(6).bfloat16()
    y = run(torch_npu.npu_quant_matmul_reduce_sum, x1, x2, x1_scale=rows, x2_scale=columns)
    assert_near(y, torch.einsum("bmk,bkn,bm,n->mn", *(t.double() for t in (x1, x2, rows, columns))))


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("mode", ["pertoken", "pertensor"])
def test_quant_matmul_dequant(mode, given):
    use_chip("310P")
    x, smooth = torch.randn(5, 40).half(), torch.randn(40).half()
    weight, columns = integers(6, 40), torch.rand(6)
    z = x.float() * smooth
    step = (z.abs().amax(1) if mode == "pertoken" else z.abs().max()[None]) / (
        200 if given else 127
    )
    options = {"smooth_scale": smooth, "x_scale": step if given else None, "quant_mode": mode}
    y = run(torch_npu.npu_quant_matmul_dequant, x, weight, columns, **options)
    codes = (z / step[:, None]).round().clamp(-128, 127).double()
    assert_near(y, codes @ weight.T.double() * columns * step[:, None])
