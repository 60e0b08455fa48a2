"""Elementwise operators whose results or operands differ from the CPU's, and their neighbours."""

import operator

import pytest
import torch
import torch.nn.functional as F
from support import findings, use_chip
from torch._subclasses import FakeTensorMode

COMPARISONS = ["eq", "ge", "gt", "le", "lt", "ne"]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_a_right_shift_keeps_the_dtype_of_what_is_shifted(dtype, mode):
    values, counts = [100, 77, 127, 5], [0, 3, 6, 256]
    with mode():
        shifted = torch.tensor(values, dtype=dtype).npu() >> torch.tensor(counts).npu()
    assert shifted.dtype == dtype
    assert shifted.tolist() == list(map(operator.rshift, values, counts))


def test_fake_and_compiled_right_shifts_agree():
    x, counts = torch.tensor([-64, 64], dtype=torch.int32).npu(), torch.tensor([1, 2]).npu()
    with FakeTensorMode() as mode:
        assert (mode.from_tensor(x) >> mode.from_tensor(counts)).dtype == torch.int32
    compiled = torch.compile(lambda x, n: x >> n, backend="aot_eager", fullgraph=True)(x, counts)
    assert (compiled.dtype, compiled.tolist()) == (torch.int32, [-32, 16])


@pytest.mark.parametrize("name", COMPARISONS)
def test_only_950_compares_with_a_cpu_tensor(name):
    a, b = torch.tensor([1.0, 2, 3]), torch.tensor([2.0, 2, 2])
    compare = getattr(torch, name)
    with pytest.raises(RuntimeError, match="same device"):
        compare(a.npu(), b)
    use_chip("950")
    out = torch.empty(0, dtype=torch.bool, device="npu")
    in_place = getattr(a.npu(), f"{name}_")(b)
    for result in (
        compare(a.npu(), b),
        compare(a, b.npu()),
        compare(a.npu(), b, out=out),
        in_place,
    ):
        assert (result.device.type, result.tolist()) == ("npu", compare(a, b).tolist())
    with pytest.raises(RuntimeError, match="same device"):
        getattr(a, f"{name}_")(b.npu())


WITH_A_NUMBER = {
    "fmod": lambda x: x.fmod(3),
    "fmod_": lambda x: x.clone().fmod_(3),
    "xlogy": lambda x: torch.xlogy(x, 2) + torch.xlogy(2, x),
    "xor": lambda x: x.clone().__ixor__(5) ^ 1,
    "shifts": lambda x: torch.bitwise_left_shift(x << 2, 1) >> 1,
    "clamp": lambda x: x.clamp(2, 5).clamp_min(3),
    "eq_": lambda x: x.clone().eq_(4),
    "rsub": lambda x: 1 - x,
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
def test_a_python_number_is_no_cpu_tensor(name):
    """PyTorch wraps it in a 0-d CPU tensor, which these operators refuse."""
    x = torch.arange(1, 8)
    torch.testing.assert_close(WITH_A_NUMBER[name](x.npu()).cpu(), WITH_A_NUMBER[name](x))


def test_the_aclop_gelu_is_never_exact(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_USE_COMPATIBLE_IMPL", "1")
    use_chip("310P")
    x = torch.linspace(-3, 3, 13)
    for form in ("tanh", "none"):
        exact = F.gelu(x.double(), approximate=form)
        torch.testing.assert_close(F.gelu(x.npu()).cpu().double(), exact, rtol=2.4e-7, atol=2e-8)
        torch.npu.set_compile_mode(jit_compile=False)


def stepped(optimizer, dtype, device, **options):
    weight = torch.ones(3, dtype=dtype, device=device)
    weight.grad = torch.arange(3, dtype=dtype, device=device)
    optimizer([weight], lr=0.1, **options).step()
    return weight.cpu()


@pytest.mark.parametrize(
    ("optimizer", "dtype", "refused", "accepted", "reason"),
    [
        (torch.optim.Adam, torch.float64, {}, {"foreach": False}, "no float64"),
        (
            torch.optim.SGD,
            torch.float32,
            {"fused": True},
            {"fused": True, "momentum": 0.9},
            "moment",
        ),
    ],
)
def test_optimisers_meet_the_limits_of_their_kernels(optimizer, dtype, refused, accepted, reason):
    with pytest.raises(RuntimeError, match=reason):
        stepped(optimizer, dtype, "npu", **refused)
    ours, theirs = (stepped(optimizer, dtype, device, **accepted) for device in ("npu", "cpu"))
    torch.testing.assert_close(ours, theirs)


def test_a_refused_dtype_is_not_reported_as_undocumented_too():
    use_chip("A2", lenient=True)
    with findings() as found:
        torch.ones(2, dtype=torch.float64, device="npu").repeat_interleave(2)
    assert [it.kind.value for it in found] == ["refusal"]
