import copy
import pickle

import pytest
import torch
import torch_npu
from ops.npu.quant_support import HIFLOAT8, hifloat8_round
from support import FLOATS, use_chip
from torch_npu import HiFloat8Tensor, npu_dtype_cast


@pytest.fixture(autouse=True)
def ascend_950():
    use_chip("950")


def assert_same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def round_trip(x):
    return npu_dtype_cast(npu_dtype_cast(x.npu(), HIFLOAT8), x.dtype, input_dtype=HIFLOAT8)


def all_values():
    return npu_dtype_cast(torch.arange(256).byte().npu(), torch.float32, HIFLOAT8).cpu()


def test_every_code(isa):
    values = all_values()
    assert npu_dtype_cast(values.npu(), HIFLOAT8).tolist() == list(range(256))
    assert_same(values, hifloat8_round(values))
    assert values[values.isfinite()].unique().numel() == 253
    known = {
        0x01: 2**-22,
        0x07: 2**-16,
        0x09: 1.125,
        0x32: 0.3125,
        0x4A: 96,
        0x6E: 32768,
        0x7E: 2**-15,
        0xEF: -torch.inf,
    }
    assert {code: values[code].item() for code in known} == known
    assert values[0x80].isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_input(isa, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    assert_same(round_trip(x), hifloat8_round(x))


def test_both_sides_of_every_midpoint(isa):
    values = all_values().nan_to_num(0, 49152, -49152).unique()
    middle = (values[:-1] + values[1:]) / 2
    assert_same(
        round_trip(middle.nextafter(values[:-1])),
        values[:-1].where(values[:-1] > -49152, -torch.inf),
    )
    for x in (middle, middle.nextafter(values[1:])):
        assert_same(round_trip(x), hifloat8_round(x))


def test_ordinary_casts_copy_and_have_gradients():
    use_chip("A2")
    x = torch.tensor([1.75, -2.75], device="npu", requires_grad=True)
    assert npu_dtype_cast(x, torch_npu.int32).tolist() == [1, -2]
    assert not npu_dtype_cast(x, torch.float32).is_set_to(x)
    assert npu_dtype_cast(x, torch.float64).dtype == torch.float64
    (npu_dtype_cast(x, torch.float16) * 3).sum().backward()
    assert_same(x.grad, torch.tensor([3.0, 3.0]))
    assert torch_npu.npu_dtype_cast_backward(x.half(), torch.float32).dtype == torch.float32
    into = torch.zeros(2, dtype=torch.float16, device="npu")
    assert torch_npu.npu_dtype_cast_(into, x.detach()).tolist() == [1.75, -2.75]
    assert torch_npu.npu_dtype_cast_(into, into * 2).tolist() == [1.75, -2.75]


def test_a_cast_has_every_kind_of_derivative():
    x = torch.tensor([1.5, -2.0], device="npu", requires_grad=True)

    def cubes(x):
        return npu_dtype_cast(x, torch.float16).pow(3).sum()

    (gradient,) = torch.autograd.grad(cubes(x), x, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), x)[0].tolist() == [9, -12]
    assert torch.func.grad(cubes)(x).tolist() == [6.75, 12]
    with torch.autograd.forward_ad.dual_level():
        dual = cubes(torch.autograd.forward_ad.make_dual(x.detach(), torch.ones_like(x)))
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent == 18.75


def test_reread_bytes_and_codes_have_no_gradient():
    x = torch.ones(2, dtype=torch.float16, device="npu", requires_grad=True)
    assert not npu_dtype_cast(x, torch.float32, torch.bfloat16).requires_grad
    assert not npu_dtype_cast(x, torch.float4_e2m1fn_x2).requires_grad


@pytest.mark.parametrize(("dtype", "expected"), [(torch.float16, (0, 3)), (torch.float32, (3, 0))])
def test_a_cast_in_place_gives_its_gradient_to_the_values_that_stay(dtype, expected):
    use_chip("A2")
    old = torch.ones(1, device="npu", requires_grad=True)
    new = torch.ones(1, device="npu", dtype=dtype, requires_grad=True)
    (torch_npu.npu_dtype_cast_(old.clone(), new) * 3).sum().backward()
    assert (old.grad.item(), new.grad.item()) == expected


def test_four_bit_and_float8_casts():
    assert npu_dtype_cast(torch.tensor([1, 2, 3, 4]).int().npu(), torch_npu.int4).tolist() == [
        33,
        67,
    ]
    x = torch.tensor([[0.5, -6.0, 1.25, 100.0]]).npu()
    for number, expected in [(296, [0.5, -6, 1, 6]), (297, [0.5, -1.75, 1.25, 1.75])]:
        codes = npu_dtype_cast(x, number)
        assert (codes.shape, codes.dtype) == ((1, 2), torch.uint8)
        assert npu_dtype_cast(codes, torch.float16, number).tolist() == [expected]
    codes = npu_dtype_cast(x, torch_npu.float8_e5m2).view(torch.uint8)
    assert npu_dtype_cast(codes, torch.float32, 291).tolist() == [[0.5, -6, 1.25, 96]]
    assert npu_dtype_cast(x.to("meta"), torch_npu.int4).shape == (1, 2)


@pytest.mark.parametrize(
    ("chip", "x", "dtypes", "message"),
    [
        ("A2", torch.ones(2), [HIFLOAT8], "without this limit: 950"),
        ("950", torch.ones(3), [285], "ERR01001"),
        ("950", torch.ones(()), [296], "ERR01001"),
        ("950", torch.ones(2), [269], "numeric dtype"),
        ("950", torch.ones(2), [-1], "numeric dtype"),
        ("950", torch.ones(2), [torch.float32, HIFLOAT8], "cannot hold"),
    ],
)
def test_cast_refusals(chip, x, dtypes, message):
    use_chip(chip)
    with pytest.raises(RuntimeError, match=message):
        npu_dtype_cast(x.npu(), *dtypes)


def test_low_level_casts_and_numbers():
    low = torch_npu._C._cd
    assert type(torch_npu.hifloat8) is int and torch_npu.hifloat8 == low.DType.hifloat8 == 290
    x, codes = torch.randn(3, 5), torch.empty(3, 5, dtype=torch.uint8, device="npu")
    low.cast_to_fp8_noalloc(x.npu(), codes, low.DType.hifloat8)
    assert_same(low.cast_from_fp8(codes, low.DType.hifloat8, low.DType.float32), hifloat8_round(x))
    assert low.cast_to_fp8(x[:0].npu(), HIFLOAT8).shape == (0, 5)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64])
def test_tensor_round_trip(dtype):
    x = torch.randn(4, 6).to(dtype).T
    t = HiFloat8Tensor.to_hifloat8(x)
    nominal = dtype if dtype in FLOATS else torch.float32
    assert (t.dtype, t._data.dtype, t.device.type, t.shape) == (nominal, torch.uint8, "npu", (6, 4))
    for decoded in (t.from_hifloat8(), t.cpu(), t + 0, t.to("cpu"), torch.empty_like(t).copy_(t)):
        assert type(decoded) is torch.Tensor
        assert_same(decoded, hifloat8_round(x.to(nominal)))
    assert [u.dtype for u in (t.float(), t.half(), t.bfloat16())] == FLOATS
    assert repr(t).startswith("HiFloat8Tensor(data=tensor(")


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t.view(3, 8),
        lambda t: t.transpose(0, 1).reshape(-1),
        lambda t: t.transpose(0, 1).contiguous(),
        lambda t: t[1:, ::2],
        lambda t: t[2],
        lambda t: t.detach().clone(),
        lambda t: t.data,
        copy.deepcopy,
        lambda t: pickle.loads(pickle.dumps(t)),
    ],
)
def test_tensor_stays_encoded(keep):
    x = hifloat8_round(torch.randn(4, 6))
    kept = keep(HiFloat8Tensor.to_hifloat8(x))
    assert isinstance(kept, HiFloat8Tensor)
    assert_same(kept, keep(x))


def test_tensor_writes_round_again():
    x = hifloat8_round(torch.randn(4, 6))
    t = HiFloat8Tensor.to_hifloat8(x)
    relabelled = t.to_dtype(torch.float16)
    assert t.mul_(1.1) is t
    t[:, 1].add_(t[:, 2])
    expected = hifloat8_round(x * 1.1)
    expected[:, 1] = hifloat8_round(expected[:, 1] + expected[:, 2])
    assert_same(relabelled, expected.half())
    t.data = torch.tensor(0.3)
    assert_same(t, torch.full((4, 6), 0.3125))
    t.transpose(0, 1).copy_(HiFloat8Tensor.to_hifloat8(x.T))
    assert_same(t, x)
    with pytest.raises(RuntimeError, match="ERR00005"):
        t.transpose(0, 1).copy_(x.T)


def test_tensor_passes_gradients_through():
    x, weight = torch.randn(2, 3, requires_grad=True), torch.randn(3, 2)
    t = HiFloat8Tensor.to_hifloat8(x).transpose(0, 1)
    ((t.float() + t) * weight.npu()).sum().backward()
    assert_same(x.grad, 2 * weight.T)


def test_tensor_refusals():
    with pytest.raises(ValueError, match="ERR00003"):
        HiFloat8Tensor(data=torch.ones(2))
    with pytest.raises(KeyError):
        HiFloat8Tensor(data=torch.ones(2).byte()).from_hifloat8(torch.float64)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_cast_too_large_for_the_caches(isa, dtype):
    row = torch.randn(6007).to(dtype).npu()
    whole, once = (torch_npu.npu_dtype_cast(x, torch_npu.hifloat8) for x in (row.repeat(999), row))
    assert torch.equal(whole.cpu(), once.cpu().repeat(999))
