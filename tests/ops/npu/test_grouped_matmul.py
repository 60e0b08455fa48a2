import itertools

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from hypothesis import given
from hypothesis import strategies as st
from ops.npu.quant_support import integers, pack_int4, truncated
from support import FLOATS, on_npu, opcheck, use_chip

SIZES = [5, 0, 17, 1]
BY_ROWS = {"split_item": 2, "group_type": 0, "group_list_type": 1}


def grouped(x, weight, **options):
    results = torch_npu.npu_grouped_matmul(*on_npu([x, weight]), **on_npu(options))
    return [result.cpu() for result in results]


def by_rows(x, weight, sizes=SIZES, **options):
    (y,) = grouped([x], [weight], group_list=torch.tensor(sizes), **BY_ROWS | options)
    return y


def each_row(per_group, sizes=SIZES):
    return per_group.double().repeat_interleave(torch.tensor(sizes), 0)


def reference(x, weight, sizes=SIZES):
    return (x.double()[:, None] @ each_row(weight, sizes))[:, 0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype))


def bias_for(dtype, *sizes):
    return torch.randn(sizes).to(torch.float16 if dtype == torch.float16 else torch.float32)


@given(
    sizes=st.lists(st.integers(0, 30), min_size=1, max_size=5),
    depth=st.integers(0, 40),
    columns=st.integers(0, 70),
    dtype=st.sampled_from(FLOATS),
    totals=st.booleans(),
    transposed=st.booleans(),
    spare=st.integers(0, 2),
)
def test_a_stacked_weight(sizes, depth, columns, dtype, totals, transposed, spare):
    x = torch.randn(sum(sizes) + spare, depth).to(dtype)
    weight = torch.randn(len(sizes), columns, depth).to(dtype).mT
    bias = bias_for(dtype, len(sizes), columns)
    y = by_rows(
        x,
        weight if transposed else weight.contiguous(),
        list(itertools.accumulate(sizes)) if totals else sizes,
        group_list_type=int(not totals),
        bias=[bias],
    )
    assert y.dtype == dtype
    expected = reference(x[: sum(sizes)], weight, sizes) + each_row(bias, sizes)
    assert_close(y, F.pad(expected, (0, 0, 0, spare)))


@pytest.mark.parametrize("split_item", range(4))
@pytest.mark.parametrize("group_list", [torch.tensor, list])
def test_a_list_of_weights(split_item, group_list):
    x, weights, biases = torch.randn(23, 12), torch.randn(4, 12, 9), torch.randn(4, 9)
    y = grouped(
        [x],
        list(weights),
        bias=list(biases),
        group_list=group_list([5, 5, 22, 23]),
        split_item=split_item,
        group_type=0,
    )
    assert [len(part) for part in y] == (SIZES if split_item < 2 else [23])
    assert_close(torch.cat(y), reference(x, weights) + each_row(biases))


def test_lists_of_both():
    x = [torch.randn(2, 3, 8), torch.randn(1, 5, 4)]
    weights = [torch.randn(8, 6), torch.randn(4, 7)]
    for y, left, right in zip(grouped(x, weights, group_type=-1), x, weights, strict=True):
        assert_close(y, left.double() @ right.double())
    x, weights = [x[0][0], x[1][0]], [weights[0], weights[1][:, :6]]
    (y,) = grouped(x, weights, group_type=0, split_item=3)
    assert_close(y, torch.cat([a.double() @ b.double() for a, b in zip(x, weights, strict=True)]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_splitting_the_depth_gives_the_weights_gradient(dtype):
    x, gradient = torch.randn(23, 12).to(dtype), torch.randn(23, 9).to(dtype)
    weight = torch.zeros(4, 12, 9, dtype=torch.float64, requires_grad=True)
    reference(x, weight).backward(gradient.double())
    assert_close(by_rows(x.t(), gradient, group_type=2), weight.grad)


def test_a_fractal_weight_follows_writes():
    x, weight = torch.randn(200, 32).half().npu(), torch.randn(2, 32, 48).half().npu()
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(weight, torch_npu.Format.FRACTAL_NZ)
    for _ in range(2):
        assert_close(by_rows(x, weight, [90, 110]), reference(x.cpu(), weight.cpu(), [90, 110]))
        weight.mul_(2)


def test_int8_sums_are_exact(isa):
    x, weight, bias = integers(23, 70), integers(4, 70, 37), integers(4, 37, dtype=torch.int32)
    y = by_rows(x, weight, bias=[bias], output_dtype=torch.int32)
    assert torch.equal(y, (reference(x, weight) + each_row(bias)).int())


def test_int8_output_takes_packed_scales():
    x, weight, scale = integers(23, 16, bound=9), integers(4, 16, 8, bound=9), torch.rand(4, 8)
    packed = torch_npu.npu_trans_quant_param(scale.npu())
    expected = reference(x, weight).float() * each_row(truncated(scale)).float()
    assert torch.equal(by_rows(x, weight, scale=[packed]), expected.round().clamp(-128, 127).char())


@pytest.mark.parametrize(
    ("act_type", "activation"),
    [
        (0, lambda x: x),
        (1, F.relu),
        (2, lambda x: F.gelu(x, approximate="tanh")),
        (4, lambda x: x * torch.sigmoid(1.702 * x)),
        (5, F.silu),
    ],
)
@pytest.mark.parametrize(
    ("scale_dtype", "dtype"), [(torch.float32, torch.float16), (torch.bfloat16, torch.bfloat16)]
)
def test_per_token_quantisation(act_type, activation, scale_dtype, dtype):
    x, weight, bias = integers(23, 40), integers(4, 40, 19), torch.randn(4, 19)
    scale, per_token = (torch.rand(4, 19) / 100).to(scale_dtype), torch.rand(23) / 100
    y = by_rows(
        x,
        weight,
        bias=[bias],
        scale=[scale],
        per_token_scale=[per_token],
        output_dtype=dtype,
        act_type=act_type,
    )
    scaled = reference(x, weight) * each_row(scale) * per_token[:, None]
    assert y.dtype == dtype
    assert_close(y, activation(scaled + each_row(bias)))


def test_indexed_group_list():
    x, weight = integers(9, 8), integers(4, 8, 5)
    y = by_rows(x, weight, [[3, 2], [1, 7], [0, 0]], group_list_type=2, output_dtype=torch.int32)
    assert torch.equal(y, reference(x, weight[[3, 1]], [2, 7]).int())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("bits", "blocks"), [(8, 0), (4, 0), (4, 2)])
@pytest.mark.parametrize("stacked", [True, False])
def test_quantised_weights(dtype, bits, blocks, stacked):
    x, codes = torch.randn(23, 64).to(dtype), integers(4, 64, 24, bound=2 ** (bits - 1))
    sizes = (4, blocks, 24) if blocks else (4, 24)
    scale, offset = (torch.rand(sizes) / 50).to(dtype), torch.randn(sizes).to(dtype)
    bias = bias_for(dtype, 4, 24)

    def as_list(tensor):
        return [tensor] if stacked else list(tensor)

    def per_element(tensor):
        return tensor.double().view(4, -1, 24).repeat_interleave(64 // (blocks or 1), 1)

    (y,) = grouped(
        [x],
        as_list(codes if bits == 8 else pack_int4(codes)),
        bias=as_list(bias),
        antiquant_scale=as_list(scale),
        antiquant_offset=as_list(offset),
        group_list=torch.tensor(SIZES),
        **BY_ROWS,
    )
    weight = (codes + per_element(offset)) * per_element(scale)
    assert_close(y, reference(x, weight) + each_row(bias))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_type": None}, "Requires manual passing group_type(.|\n)*ERR01003"),
        ({"group_type": 1}, r"The group type must be -1, 0 or 2, but now is \[1\]"),
        ({"group_type": -1}, "group_type -1 takes no group_list"),
        ({"split_item": 4}, "split_item must be from 0 to 3, but got 4(.|\n)*ERR01001"),
        ({"split_item": 0}, "one x and an entry for each weight"),
        ({"sizes": [5, 0, 17, 2]}, r"within the 23 rows of x, but entry 3 \(2\)"),
        ({"sizes": [5, 0, 2**63 - 1, 2]}, "within the 23 rows"),
        ({"sizes": [5, -1, 17, 1]}, "none negative, but entry 1 is -1"),
        ({"group_list_type": 0}, "running totals that never fall, but entry 1 is 0"),
        ({"sizes": [5, 18]}, "an entry for each of the 4 groups, but has 2"),
        ({"sizes": [[0, 23]], "group_list_type": 2}, "group_list_type 2 needs int8 x"),
        ({"bias": [torch.zeros(4, 8).bfloat16()]}, "float32 for bfloat16 or float32 x"),
        ({"bias": [torch.zeros(8)]}, r"bias must have shape \[4, 8\], but got \[8\]"),
        ({"scale": [torch.ones(4, 8)]}, "need int8 x"),
        ({"offset": [torch.ones(4, 8)]}, "offset must be None"),
        ({"antiquant_scale": [torch.ones(4, 8)]}, "need float x and a quantised weight"),
        ({"act_type": 1}, "act_type 1 needs per_token_scale"),
        ({"output_dtype": torch.float32}, "output_dtype must be that of a floating-point x"),
        ({"x_dtype": 290}, "which a tensor of .* cannot hold"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(RuntimeError, match=message):
        by_rows(torch.ones(23, 6).bfloat16(), torch.ones(4, 6, 8).bfloat16(), **options)


def test_refusals_of_int8():
    x, weight = integers(23, 6), integers(4, 6, 8)
    with pytest.raises(RuntimeError, match=r"scale must be .*, but got float32 for bfloat16"):
        by_rows(x, weight, scale=[torch.ones(4, 8)], output_dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="names group 4, but there are 4"):
        by_rows(x, weight, [[4, 23]], group_list_type=2, output_dtype=torch.int32)
    with pytest.raises(RuntimeError, match="x and weight must not be empty"):
        grouped([], [weight], group_type=0)


def test_310p_takes_one_case():
    use_chip("310P")
    x, weight = torch.randn(23, 6).half(), torch.randn(4, 6, 16).half()
    assert_close(by_rows(x, weight), reference(x, weight))
    with pytest.raises(RuntimeError, match="N a multiple of 16"):
        by_rows(x, weight[..., :8])


def test_it_has_no_backward():
    x = torch.randn(23, 6).npu().requires_grad_()
    with pytest.raises(RuntimeError, match="npu_grouped_matmul is not implemented"):
        by_rows(x, torch.randn(4, 6, 8)).sum().backward()


def test_opcheck_of_other_groupings():
    operator = torch.ops.npu.npu_grouped_matmul
    x, weight, sizes = on_npu([torch.randn(23, 6), torch.randn(4, 6, 8), torch.tensor(SIZES)])
    opcheck(operator.default, ([x.t()], [x]), BY_ROWS | {"group_list": sizes, "group_type": 2})
    weights = [matrix.clone() for matrix in weight]
    opcheck(operator.List, ([x], weights), {"group_list": [5, 5, 22, 23]})
