"""add, sub, mul and div give the CPU's bits, whether Foothill's kernel takes the call or not."""

import itertools
import math

import pytest
import torch
from support import use_chip

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
OPERATORS = ["add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_"]
EDGES = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 6e-8, 65504.0, 3e38, 1.0]
NUMBERS = [*EDGES, 0.1, -1 / 3, 1.00048828126, 1e300, 0, 3, 2049, 2**24 + 1, -(2**62) - 1, True]

pytestmark = pytest.mark.parametrize("name", OPERATORS)


def values(shape, dtype):
    return (torch.randn(shape) * torch.randn(shape).mul(4).exp()).to(dtype)


def assert_same(name, left, right, **options):
    on_npu = [value.npu() if torch.is_tensor(value) else value for value in (left, right)]
    try:
        expected = getattr(left.clone(), name)(right, **options)
    except RuntimeError as error:
        with pytest.raises(type(error)):
            getattr(on_npu[0], name)(on_npu[1], **options)
        return
    result = getattr(on_npu[0], name)(on_npu[1], **options)
    assert (result is on_npu[0]) == name.endswith("_")
    strides = (expected if name.endswith("_") else torch.empty(expected.shape)).stride()
    assert result.stride() == strides
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    assert (result.cpu().signbit() == expected.signbit())[~expected.isnan()].all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors(name, dtype):
    for shape in [(), (0,), (1,), (8,), (3, 1, 11), (70_001,)]:
        assert_same(name, values(shape, dtype), values(shape, dtype))
    assert_same(name, *torch.tensor(list(itertools.product(EDGES, EDGES))).T.contiguous().to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers(name, dtype):
    left = torch.cat([values(501, dtype), torch.tensor(EDGES).to(dtype)])
    for number in NUMBERS:
        assert_same(name, left, number)
        assert_same(name, left[0], number)
    assert_same(name, values(70_001, dtype), 0.1)


def test_calls_that_are_not_plain(name):
    x, y = torch.randn(2, 4, 4)
    for right in (y.T, y[0], y[0, 0], y.half(), y.int(), y[:3]):
        assert_same(name, x, right)
    assert_same(name, x.T, y.T)
    assert_same(name, x.int(), 2)
    if name.startswith(("add", "sub")):
        assert_same(name, x, y, alpha=2)
        assert_same(name, x, y, alpha=True)


def test_views_of_one_storage(name):
    def run(x):
        return getattr(x[4:8], name)(x[8:]), getattr(x, name)(x), x

    x = torch.randn(12)
    torch.testing.assert_close(
        run(x.npu()), run(x), rtol=0, atol=0, equal_nan=True, check_device=False
    )
    if name.endswith("_"):
        x = x.npu()
        with pytest.raises(RuntimeError, match="single memory location"):
            getattr(x[1:], name)(x[:-1])


def test_a_lazy_clone_keeps_its_values(name):
    x = torch.randn(8)
    original = x.npu()
    result = getattr(original._lazy_clone(), name)(original)
    assert torch.equal(original.cpu(), x)
    assert torch.equal(result.cpu(), getattr(x.clone(), name)(x))


def test_the_chips_rules_still_apply(name):
    use_chip("310P")
    torch.npu.set_compile_mode(jit_compile=False)
    x = torch.ones(8, dtype=torch.bfloat16).npu()
    with pytest.raises(RuntimeError, match=r"(?i)bfloat16"):
        getattr(x, name)(x.clone())
    number = {"add": 6e4, "sub": -6e4, "mul": 4.0, "div": 0.25}[name.rstrip("_")]
    assert getattr(torch.full((8,), 6e4).half().npu(), name)(number).cpu().eq(65504).all()
