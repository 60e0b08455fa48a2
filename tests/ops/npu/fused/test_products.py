import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from support import FLOATS, use_chip


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("parts", [1, 2, 6])
@pytest.mark.parametrize(("left", "right"), [("bmk", "bkn"), ("mbk", "bnk")])
def test_transpose_batchmatmul(dtype, parts, left, right):
    sizes = {"b": 3, "m": 9, "k": 32, "n": 16}
    x, w = (rand(*(sizes[axis] for axis in axes), dtype=dtype) for axes in (left, right))
    y = torch_npu.npu_transpose_batchmatmul(
        x,
        torch_npu.npu_format_cast(w, 29) if parts == 6 else w,
        perm_x1=[left.index(axis) for axis in "bmk"],
        perm_x2=[right.index(axis) for axis in "bkn"],
        batch_split_factor=parts,
    )
    expected = torch.einsum(f"{left},{right}->mbn", exact(x), exact(w))
    assert_close(y, expected if parts == 1 else torch.stack(expected.flatten(1).chunk(parts, 1)))


def test_transpose_batchmatmul_to_int8():
    x, w = torch.randint(-8, 8, (3, 5, 32)), torch.randint(-8, 8, (3, 32, 16))
    scale = 2.0 ** torch.randint(-3, 2, (48,))
    packed = torch_npu.npu_trans_quant_param(scale.npu())
    y = torch_npu.npu_transpose_batchmatmul(x.half().npu(), w.half().npu(), scale=packed)
    expected = ((x @ w).transpose(0, 1).reshape(5, 1, 48) * scale).round().clamp(-128, 127)
    torch.testing.assert_close(y.cpu(), expected.char())


def test_transpose_batchmatmul_adds_a_refused_bias_in_lenient_mode():
    use_chip("A2", lenient=True)
    x, w, bias = rand(3, 5, 16), rand(3, 16, 16), rand(16)
    y = torch_npu.npu_transpose_batchmatmul(x, w, bias=bias)
    assert_close(y, (exact(x) @ exact(w) + exact(bias)).transpose(0, 1))


STEPS = {
    "": lambda y, _: y,
    "16cast32": lambda y, _: y,
    "add": torch.add,
    "mul": torch.mul,
    "gelu_erf": lambda y, _: F.gelu(y),
    "gelu_tanh": lambda y, _: F.gelu(y, approximate="tanh"),
}


@pytest.mark.parametrize("step", STEPS)
def test_fused_matmul(step):
    use_chip("950")
    x1, x2, bias, x3 = (
        rand(*shape, dtype=torch.half) for shape in [(2, 1, 5, 7), (3, 7, 4), (4,), (2, 3, 5, 4)]
    )
    binary = step in ("add", "mul")
    y = torch_npu.npu_fused_matmul(x1, x2, bias=bias, x3=x3 if binary else None, fused_op_type=step)
    expected = STEPS[step](exact(x1) @ exact(x2) + exact(bias), exact(x3))
    dtype = torch.float if step == "16cast32" else torch.half
    assert_close(y, expected, dtype, roundings=step not in ("", "16cast32"))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("depth", [0, 2, 70])
def test_matmul_add_fp32(dtype, depth):
    x, weight = rand(depth, 18, dtype=dtype)[:, ::2], rand(depth, 33, dtype=dtype)
    total = rand(33, 9).t()
    expected = exact(total) + exact(x).T @ exact(weight)
    assert torch_npu._npu_matmul_add_fp32(x, weight, total) is None
    assert_close(total, expected)
