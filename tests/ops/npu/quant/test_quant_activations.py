import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.npu.quant_support import (
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    HIFLOAT8,
    MAGNITUDES,
    assert_microscaled,
    assert_rounded,
    assert_row_quantized,
    hifloat8_round,
    integers,
    round_to,
    run,
    values_of,
)
from support import use_chip
from torch_npu import npu_dequant_swiglu_quant, npu_swiglu_quant

CLAMPED = {"clamp_limit": 1.5, "glu_alpha": 1.25, "glu_bias": 0.5}
COUNTS = torch.tensor([2, 0, 4])
GROUP_OF_ROW = torch.arange(3).repeat_interleave(COUNTS)


def swiglu(x, left=False, mode=0, dim=-1):
    x = x.double().movedim(dim, -1)
    gate, linear = (
        (x[..., ::2], x[..., 1::2]) if mode == 1 else x.chunk(2, -1)[:: 1 if left else -1]
    )
    if mode == 0:
        return (F.silu(gate) * linear).movedim(-1, dim)
    gate = gate.clamp(max=1.5)
    return (gate * (1.25 * gate).sigmoid() * (linear.clamp(-1.5, 1.5) + 0.5)).movedim(-1, dim)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("mode", "left"), [(0, False), (0, True), (1, False), (2, True)])
def test_dequant_swiglu_quant_by_expert(mode, left):
    x = integers(8, 1152, bound=2000, dtype=torch.int32)
    weight, token, smooth = torch.rand(3, 1152) / 50, torch.rand(8, 1) / 5, torch.randn(3, 576)
    y, scales = run(
        npu_dequant_swiglu_quant,
        x,
        weight_scale=weight,
        activation_scale=token,
        quant_scale=smooth,
        group_index=COUNTS,
        activate_left=left,
        quant_mode=1,
        swiglu_mode=mode,
        **CLAMPED,
    )
    exact = swiglu(x[:6].double() * weight[GROUP_OF_ROW] * token[:6], left, mode)
    assert_row_quantized(y[:6], scales[:6], exact * smooth[GROUP_OF_ROW])
    assert not y[6:].any() and not scales[6:].any()


@pytest.mark.parametrize("bias_dtype", [torch.int32, torch.float32])
def test_static_dequant_swiglu_quant_divides(bias_dtype):
    x, bias = integers(4, 38, dtype=torch.int32), integers(38, bound=4).to(bias_dtype)
    weight, step, offset = torch.rand(38) / 30, torch.tensor([0.1]), torch.randn(1, 19)
    options = {"weight_scale": weight, "bias": bias, "quant_scale": step, "quant_offset": offset}
    y, _ = run(npu_dequant_swiglu_quant, x, **options)
    wide = x.double()
    inner = (wide + bias) * weight if bias_dtype == torch.int32 else wide * weight + bias
    assert_rounded(y, swiglu(inner) / step + offset)


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("dim", [0, -2])
def test_dequant_swiglu_quant_along_another_axis(dim, mode):
    use_chip("950")
    x, weight, token = integers(4, 6, 10, dtype=torch.int32), torch.rand(10), torch.rand(4, 6) / 20
    options = {"weight_scale": weight, "activation_scale": token, "swiglu_mode": mode, **CLAMPED}
    y, scales = run(npu_dequant_swiglu_quant, x, quant_mode=1, activate_dim=dim, **options)
    exact = swiglu(x.double() * weight * token[..., None], mode=mode, dim=dim)
    assert_row_quantized(y, scales, exact)


def test_dequant_swiglu_quant_round_modes():
    use_chip("950")
    # A gate of 64 passes unchanged, so the results are these quarters.
    quarters = torch.arange(-12, 12) / 4
    x = torch.cat([quarters / 64, torch.full([24], 64)])[None].half()
    away = (quarters.abs() + 0.5).floor().copysign(quarters)
    wanted = quarters.round(), away, quarters.floor(), quarters.ceil(), quarters.trunc()
    for mode, expected in enumerate(wanted):
        y, _ = run(npu_dequant_swiglu_quant, x, round_mode=mode)
        assert y[0].tolist() == expected.tolist()


@pytest.mark.parametrize("kind", [E4M3, E5M2, E2M1, E1M2])
def test_dequant_swiglu_quant_to_floats(kind):
    use_chip("950")
    x = torch.randn(3, 40).half()
    y, scales = run(npu_dequant_swiglu_quant, x, quant_mode=1, dst_type=kind)
    expected = swiglu(x).abs().amax(1) / MAGNITUDES[kind][-1]
    torch.testing.assert_close(scales, expected.float())
    assert torch.equal(values_of(y, kind), round_to(swiglu(x) / expected[:, None], kind))


@pytest.mark.parametrize("kind", [torch.int8, torch.quint4x2])
@pytest.mark.parametrize("list_type", [0, 1])
@pytest.mark.parametrize("sizes", [(3,), (3, 22)])
def test_swiglu_quant(sizes, list_type, kind):
    x, smooth, offsets = torch.randn(6, 44), torch.randn(sizes) * 4, torch.randn(sizes)
    options = {
        "smooth_scales": smooth,
        "group_index": (COUNTS if list_type else COUNTS.cumsum(0)).int(),
        "group_list_type": list_type,
        "dst_type": kind,
    }
    exact = swiglu(x) * smooth.view(3, -1)[GROUP_OF_ROW]
    y, _ = run(npu_swiglu_quant, x, offsets=offsets, **options)
    assert_rounded(y, exact + offsets.view(3, -1)[GROUP_OF_ROW], kind)
    y, scales = run(npu_swiglu_quant, x, quant_mode=1, **options)
    assert_row_quantized(y, 1 / scales, exact, kind)


@pytest.mark.parametrize(
    ("counts", "message"), [([3, 2], "at most the number of rows"), ([-1, 2], "has -1")]
)
def test_groups_stay_within_the_rows(counts, message):
    with pytest.raises(RuntimeError, match=message):
        run(npu_dequant_swiglu_quant, torch.ones(4, 128).half(), group_index=torch.tensor(counts))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_quant(approximate):
    use_chip("950")
    x, scale, offset = torch.randn(2, 3, 50).half(), torch.rand(50) * 60, torch.randn(50)
    exact = F.gelu(x.double(), approximate=approximate) * scale
    options = {"input_scale": scale, "input_offset": offset, "approximate": approximate}
    assert_row_quantized(*run(torch_npu.npu_gelu_quant, x, **options), exact)
    y, scales = run(torch_npu.npu_gelu_quant, x, quant_mode="static", **options)
    assert_rounded(y, exact + offset)
    assert scales is None


@pytest.mark.parametrize(("dim", "axis", "mode"), [(-1, -1, 0), (-1, -2, 1), (-2, -1, 0)])
def test_swiglu_mx_quant(dim, axis, mode):
    use_chip("950")
    x = torch.randn(36, 72).bfloat16()
    options = {"activate_dim": dim, "axis": axis, "swiglu_mode": mode, **CLAMPED}
    y, scales = run(torch_npu.npu_swiglu_mx_quant, x, **options)
    assert_microscaled(y, scales, swiglu(x, mode=mode, dim=dim), E2M1, axis=axis)


@pytest.mark.parametrize("left", [True, False])
def test_swiglu_and_its_gradient_on_both_axes(left):
    use_chip("950")
    x, dy = torch.randn(40, 64).half(), torch.randn(40, 32).half()
    leaf = x.double().requires_grad_()
    value = swiglu(leaf, left)
    [gradient] = torch.autograd.grad(value, leaf, dy.double())
    forward = run(torch_npu.npu_swiglu_mx_quant_with_dual_axis, x, activate_left=left)
    backward = run(
        torch_npu._npu_swiglu_backward_mx_quant_with_dual_axis,
        x,
        dy,
        group_index=torch.tensor([40]),
        activate_left=left,
    )
    for results, exact in [(forward, value.detach()), (backward, gradient)]:
        assert_microscaled(*results[:2], exact, E4M3, algorithm=1)
        assert_microscaled(*results[2:], exact, E4M3, algorithm=1, axis=0)


def weighted_swiglu(x, weight, limit):
    gate, linear = x.chunk(2, -1)
    return F.silu(gate.clamp(max=limit)) * linear.clamp(-limit, limit) * weight


def test_swiglu_group_quant():
    use_chip("950")
    x, weight = torch.randn(7, 20), torch.randn(7, 1)
    options = {"weight": weight, "group_index": COUNTS, "clamp_limit": 1.0, "output_origin": True}
    y, scales, origin = run(torch_npu.npu_swiglu_group_quant, x, quant_mode=3, **options)
    exact = weighted_swiglu(x.double(), weight, 1)
    torch.testing.assert_close(origin, exact.float())
    maxima = torch.tensor([exact[:2].abs().max(), 1e-8, exact[2:6].abs().max()])
    torch.testing.assert_close(scales, maxima.float() / 15, rtol=1e-5, atol=0)
    decoded = run(torch_npu.npu_dtype_cast, y, torch.float32, HIFLOAT8).double()
    assert torch.equal(decoded[:6], hifloat8_round(exact[:6] / scales[GROUP_OF_ROW, None]))
    assert not decoded[6].any()


def test_swiglu_group_quant_backward():
    use_chip("950")
    x, weight, dy, origin = torch.randn(7, 20), torch.randn(7, 1), *torch.randn(2, 7, 10)
    leaves = x.double().requires_grad_(), weight.double().requires_grad_()
    expected = torch.autograd.grad(weighted_swiglu(*leaves, 1)[:6], leaves, dy[:6].double())
    backward = torch_npu.npu_swiglu_group_quant_backward
    actual = run(backward, dy, x, weight=weight, group_index=COUNTS, clamp_limit=1.0)
    torch.testing.assert_close(actual, expected, check_dtype=False)
    _, dweight = run(backward, dy, x, weight=weight, y_origin=origin)
    torch.testing.assert_close(dweight, (dy * origin).sum(1, keepdim=True))
