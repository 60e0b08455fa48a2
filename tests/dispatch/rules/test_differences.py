"""Where the card silently computes something else: float64, gelu, saturation and fallbacks."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import run_python, use_chip
from torch.utils.checkpoint import checkpoint

from foothill.report.model import Kind

FAMILIES = ["910A", "310P", "A2", "310B", "A3", "950"]
SATURATING = ["910A", "310P", "310B"]


def half(*values):
    return torch.tensor(values, dtype=torch.float16, device="npu")


@pytest.mark.parametrize("chip", FAMILIES)
def test_float64_needs_the_device_to_be_named(chip, findings):
    use_chip(chip)
    x = half(1, 2)
    for kept in [x.to("npu", torch.float64), x.cpu().double().npu(), x.new_ones(1, dtype=float)]:
        assert kept.dtype == kept.double().dtype == torch.float64
    assert findings(Kind.PRECISION) == []
    assert x.double().dtype == x.to(torch.float64).dtype == torch.float32
    assert findings(Kind.PRECISION) == [("to", "float64 becomes float32")]


@pytest.mark.parametrize("create_graph", [False, True])
def test_autograd_still_gives_float64_gradients(create_graph):
    scale = torch.tensor(2.0, dtype=torch.float64, device="npu", requires_grad=True)
    loss = (torch.ones(3, device="npu") * scale).sum()
    (gradient,) = torch.autograd.grad(loss, scale, create_graph=create_graph)
    assert (gradient.dtype, gradient.item()) == (torch.float64, 3)


def test_a_checkpoint_recomputes_with_the_same_rules():
    x = torch.randn(4, device="npu", requires_grad=True)
    function = lambda x: F.gelu(x).double().square().sum()  # noqa: E731
    recomputed = torch.autograd.grad(checkpoint(function, x, use_reentrant=False), x)
    assert torch.equal(recomputed[0], torch.autograd.grad(function(x), x)[0])


def test_gradcheck_works_in_float64():
    x = torch.randn(2, 3, dtype=torch.float64, device="npu", requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: F.gelu(x).softmax(1) @ x.t(), x)


def test_printing_meets_no_rule(findings):
    assert str(half(65504)) == "tensor([65504.], device='npu:0', dtype=torch.float16)"
    assert findings(Kind.PRECISION) == findings(Kind.UNDOCUMENTED) == []


def gelu_and_gradient(device, dtype=torch.float32, **options):
    x = torch.linspace(-3, 3, 13).to(device, dtype).requires_grad_()
    y = F.gelu(x, **options)
    return torch.stack([y, *torch.autograd.grad(y, x, torch.ones_like(y))]).cpu()


def gelus_form(**options):
    """The one that the device's results match, to within float32's rounding."""
    ours = gelu_and_gradient("npu", **options)
    exact = {
        form: gelu_and_gradient("cpu", torch.float64, approximate=form) for form in ("none", "tanh")
    }
    (form,) = (form for form in exact if torch.allclose(ours.double(), exact[form], 2.4e-7, 1.2e-7))
    return form


@pytest.mark.parametrize("chip", FAMILIES)
def test_gelu_is_the_tanh_form_below_950(chip, findings):
    use_chip(chip)
    assert gelus_form(approximate="tanh") == "tanh"
    assert findings(Kind.PRECISION) == []
    assert gelus_form() == ("none" if chip == "950" else "tanh")
    assert len(findings(Kind.PRECISION)) == (chip != "950")


def test_the_compatible_switch_is_latched_at_the_first_gelu(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_USE_COMPATIBLE_IMPL", "1")
    use_chip("A2")
    assert gelus_form() == "none"
    torch.npu.use_compatible_impl(False)
    assert not torch.npu.are_compatible_impl_enabled()
    assert gelus_form() == "none"


def test_the_legacy_list_knows_one_feature(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_LEGACY_IMPL_LIST", "randomness, gelu")
    use_chip("A2")
    with pytest.raises(RuntimeError, match=r"(?s)'gelu'.*ERR00003"):
        torch.npu.are_compatible_impl_enabled()
    monkeypatch.setenv("TORCH_NPU_LEGACY_IMPL_LIST", "randomness")
    assert not torch.npu.are_compatible_impl_enabled()


@pytest.mark.parametrize("chip", FAMILIES)
def test_saturation(chip):
    use_chip(chip)
    saturates = chip in SATURATING
    top = 65504 if saturates else math.inf
    assert torch.npu.utils.is_support_inf_nan() is not saturates
    assert half(12).exp().item() == top
    assert half(-300, 1)[::2].mul_(300).item() == -top
    assert (half(300)[None] @ half(300)[None]).item() == top
    assert torch.tensor(1e6, device="npu").half().item() == top
    assert torch._foreach_add([half(6e4)], 6e4)[0].item() == top
    root = half(-1).sqrt().item()
    assert root == 0 if saturates else math.isnan(root)


def test_the_overflow_flag_is_sticky_and_belongs_to_a_device():
    use_chip("910A")
    x = half(12)
    masked = x + x.new_full((1,), -math.inf)
    assert (masked.item(), torch.npu.get_npu_overflow_flag()) == (-65504, False)
    x.exp().mul(0)
    with torch.npu.device(1):
        assert not torch.npu.get_npu_overflow_flag()
    assert torch.npu.get_npu_overflow_flag()
    assert [torch.npu.utils.npu_check_overflow(0.0) for _ in range(2)] == [True, False]
    x.exp()
    torch.npu.clear_npu_overflow_flag()
    assert not torch.npu.get_npu_overflow_flag()


def test_a_broadcast_is_searched_for_infinities_without_being_expanded():
    use_chip("910A")
    assert (half(1) + half(1, -math.inf).expand(3, 2)).tolist() == [[2, -65504]] * 3
    assert not torch.npu.get_npu_overflow_flag()
    with pytest.raises(RuntimeError, match="more than one element"):
        half(1, 2).expand(2**40, 2).mul_(2)


def test_the_float_status_operators_show_the_flag():
    use_chip("910A")
    status = torch.ops.npu.npu_alloc_float_status(half(0))
    half(12).exp()
    assert torch.ops.npu.npu_get_float_status(status).tolist() == [1] + [0] * 7
    assert torch.ops.npu.npu_clear_float_status(status).tolist() == [0] * 8
    assert not torch.ops.npu.npu_get_float_status(status).any()


def test_a_chip_with_infinities_has_no_flag():
    with pytest.raises(RuntimeError, match=r"(?s)please use npu_check_overflow.*ERR00007"):
        torch.npu.get_npu_overflow_flag()
    with pytest.warns(UserWarning, match="does nothing"):
        torch.npu.clear_npu_overflow_flag()
    assert torch.npu.utils.npu_check_overflow(half(12).exp())
    assert not torch.npu.utils.npu_check_overflow(half(6e4, 6e4))


def test_the_variables_that_select_saturation(monkeypatch):
    monkeypatch.setenv("INF_NAN_MODE_ENABLE", "0")
    use_chip("A3")
    with pytest.raises(RuntimeError, match="INF_NAN_MODE_ENABLE shouldn't be set to 0"):
        half(12).exp()
    monkeypatch.setenv("INF_NAN_MODE_FORCE_DISABLE", "1")
    assert half(12).exp().item() == 65504
    use_chip("950")
    assert half(12).exp().item() == math.inf


@pytest.mark.parametrize("chip", ["910A", "A2"])
@pytest.mark.parametrize("make", [torch.npu.amp.GradScaler, lambda: torch.amp.GradScaler("npu")])
def test_a_scaler_skips_steps_until_gradients_fit(chip, make):
    use_chip(chip)
    weight = torch.nn.Parameter(torch.ones(1, device="npu"))
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), make()
    for expected in [1, 1, 0.5]:  # The gradient 2 fits float16 from a scale of 2 ** 14 down.
        optimizer.zero_grad()
        scaler.scale((weight.half() * 2).float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.item() == expected


def test_float32_products_are_a_finding_where_they_may_become_float16(findings):
    x = torch.ones(2, 2, device="npu")
    x @ x
    use_chip("310P")
    torch.npu.set_option({"ACL_PRECISION_MODE": "must_keep_origin_dtype"})
    x @ x
    assert findings(Kind.PRECISION) == []
    torch.npu.set_option({"ACL_PRECISION_MODE": "allow_fp32_to_fp16"})
    x @ x
    assert findings(Kind.PRECISION) == [("mm", "the card may compute float32 as float16")]


def test_an_undocumented_dtype_is_a_finding_where_the_manual_covers_the_chip(findings):
    x = torch.ones(2, dtype=torch.float64, device="npu")
    use_chip("310P")
    x.lerp(x, 0.5)
    use_chip("A2")
    x.float().lerp(x.float(), 0.5)
    assert findings(Kind.UNDOCUMENTED) == []
    assert x.lerp(x, 0.5).tolist() == [1, 1]
    assert findings(Kind.UNDOCUMENTED) == [("lerp", "float64 is not a documented dtype")]


def test_the_dtypes_in_autograds_own_formulas_are_no_finding(findings):
    x = torch.ones(2, 2, device="npu", requires_grad=True)
    x.renorm(2, 0, 1).sum().backward()  # Its gradient is worked out in float64.
    assert findings(Kind.UNDOCUMENTED) == []


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("aten::hypot.out", lambda x: x.hypot(x)),
        ("aten::copysign.out", lambda x: x.copysign_(x)),
        ("aten::linalg_inv_ex.inverse", torch.linalg.inv),
        ("aten::huber_loss", lambda x: F.huber_loss(x, x)),
        ("aten::scatter.value_reduce_out", lambda x: x.scatter(0, x.long(), 1, reduce="add")),
        (None, torch.inverse),
        (None, torch.linalg.cholesky),
        (None, torch.slogdet),
        (None, F.gelu),
        (None, lambda x: F.pixel_shuffle(x.view(4, 1, 1), 2)),
        (None, lambda x: x.narrow_copy(0, 0, 1)),
        (None, lambda x: x.nanmedian(0)),
        (None, lambda x: x.argmax()),
        (None, lambda x: x.scatter(0, x.long(), 1)),
        (None, lambda x: torch._weight_norm(x.requires_grad_(), x[:, :1]).sum().backward()),
    ],
)
def test_fallbacks_are_named_as_the_card_names_them(name, operation, findings):
    operation(torch.eye(2, device="npu"))
    assert [op for op, _ in findings(Kind.FALLBACK)] == ([name] if name else [])


def test_the_fallback_can_be_disabled(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_FALLBACK_CPU_DISABLE", "1")
    use_chip("A2")
    with pytest.raises(RuntimeError, match=r"(?s)'aten::lgamma.out' would execute.*ERR01007"):
        half(1).lgamma()
    assert half(1).log().item() == 0


def test_a_fallback_computes_as_the_cpu_does():
    use_chip("310P")
    assert torch.zeros(1, dtype=torch.bfloat16, device="npu").lgamma().item() == math.inf


def test_what_a_process_prints():
    result = run_python(
        """
        import os, torch
        x = torch.ones(2, device="npu")
        print(x)
        for _ in range(2):
            x.hypot(x), x.double()
        os.environ["TORCH_NPU_WARNING_DISABLE"] = "1"
        x.lgamma()
        raise KeyError
        """,
        env={"FOOTHILL_CHIP": "A2"},
        check=False,
    )
    assert [line for line in result.stderr.splitlines() if line.startswith("Warning")] == [
        "Warning: CAUTION: The operator 'aten::hypot.out' is not currently supported on the NPU "
        "backend and will fall back to run on the CPU. This may have performance implications.",
        "Warning: Device do not support double dtype now, dtype cast replace with float.",
    ]
    assert "Overriding" not in result.stderr
    assert result.stdout.endswith("ERR99999 UNKNOWN applicaiton exception\n")


def test_a_process_with_no_output_shows_its_exception_once():
    code = "import sys, torch; sys.stdout.close(); raise KeyError"
    result = run_python(code, env={"FOOTHILL_CHIP": "A2"}, check=False)
    assert result.stderr.count("Traceback") == 1
