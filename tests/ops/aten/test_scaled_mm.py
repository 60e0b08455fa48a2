"""PyTorch's scaled float8 products on a 950, against float64."""

import pytest
import torch
from support import use_chip

M, K, N = 10, 128, 48
ENDS = [3, 3, 9]  # An empty group, and a row in none.


@pytest.fixture(autouse=True)
def on_950():
    use_chip("950")


def codes(*shape, dtype=torch.float8_e4m3fn):
    return torch.randn(shape).to(dtype)


def powers(*shape):
    return torch.randint(124, 131, shape, dtype=torch.uint8).view(torch.float8_e8m0fnu)


def scales(kind):
    """Those of self and of mat2, and what each multiplies the values by."""
    if kind == "mx":
        a, b = powers(M, K // 64, 2), powers(K // 64, N, 2)
        by_a, by_b = a.double().flatten(1), b.double().transpose(1, 2).flatten(0, 1)
        return a, b, by_a.repeat_interleave(32, 1), by_b.repeat_interleave(32, 0)
    shapes = {"tensor": ((), ()), "vector": (M, N), "row": ((M, 1), (1, N))}
    a, b = (torch.rand(shape) + 0.5 for shape in shapes.get(kind, ((M, 2), (2, N))))
    if kind == "block":
        return a, b, a.repeat_interleave(64, 1), b.repeat_interleave(64, 0)
    return a, b, a.reshape(-1, 1), b.reshape(1, -1)


def scaled_mm(version, a, b, scale_a, scale_b, bias=None, swizzle=(), axes=()):
    a, b, scale_a, scale_b = (t.npu() for t in (a, b, scale_a, scale_b))
    if version == 1:
        return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=torch.float16)
    return torch._scaled_mm_v2(
        a, b, [scale_a], [1], swizzle, [scale_b], [1], [], bias, torch.float16, axes
    )


def grouped(version, a, b, scale_a, scale_b, offs):
    a, b, scale_a, scale_b, offs = (t.npu() for t in (a, b, scale_a, scale_b, offs))
    if version == 1:
        return torch._scaled_grouped_mm(a, b, scale_a, scale_b, offs)
    return torch._scaled_grouped_mm_v2(a, b, [scale_a], [1], [], [scale_b], [1], [], offs)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["tensor", "vector", "row", "block", "mx"])
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_each_layout_of_scales(version, kind, dtype):
    a, b, bias = codes(M, K), codes(N, K, dtype=dtype).t(), torch.randn(N).half()
    scale_a, scale_b, by_a, by_b = scales(kind)
    expected = (a.double() * by_a) @ (b.double() * by_b) + bias
    actual = scaled_mm(version, a, b, scale_a, scale_b, bias.npu())
    torch.testing.assert_close(actual.cpu(), expected.half(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["vector", "mx"])
def test_groups_of_rows(version, kind):
    a, b = codes(M, K), codes(len(ENDS), K, N)
    scale_a, _, by_a, _ = scales(kind)
    each = [scales(kind) for _ in ENDS]
    expected = torch.zeros(M, N, dtype=torch.float64)
    for begin, end, weight, (*_, by_b) in zip([0, *ENDS], ENDS, b, each, strict=False):
        expected[begin:end] = (a.double() * by_a)[begin:end] @ (weight.double() * by_b)
    scale_b = torch.stack([it[1] for it in each])
    actual = grouped(version, a, b, scale_a, scale_b, torch.tensor(ENDS, dtype=torch.int32))
    torch.testing.assert_close(actual.cpu(), expected.bfloat16(), rtol=8e-3, atol=1e-3)


def test_the_mx_scales_of_one_group_need_no_axis_for_it():
    a, b, (scale_a, scale_b, by_a, by_b) = codes(M, K), codes(1, K, N), scales("mx")
    actual = grouped(1, a, b, scale_a, scale_b, torch.tensor([M], dtype=torch.int32))
    expected = (a.double() * by_a) @ (b[0].double() * by_b)
    torch.testing.assert_close(actual.cpu(), expected.bfloat16(), rtol=8e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"swizzle": [1]}, "swizzle_a must be NO_SWIZZLE"), ({"axes": [0, 1]}, "contraction_dim")],
)
def test_options_that_the_card_would_ignore(options, message):
    with pytest.raises(RuntimeError, match=message):
        scaled_mm(2, codes(M, K), codes(N, K).t(), *scales("row")[:2], **options)


@pytest.mark.parametrize(
    ("weight", "ends", "message"),
    [
        ((K, N), ENDS, "groups only the rows"),
        ((3, K, N), [3, 2, 9], "offs must not fall"),
        ((3, K, N), [3, 4, 11], "offs must not pass"),
        ((3, K, N), [3, 4], r"offs must have shape \[3\]"),
    ],
)
def test_bad_groups(weight, ends, message):
    offs = torch.tensor(ends, dtype=torch.int32)
    with pytest.raises(RuntimeError, match=message):
        grouped(1, codes(M, K), codes(*weight), torch.ones(M), torch.ones(3, N), offs)
