"""Adam's older operators, packed signs, and the operators that only place memory."""

import math

import pytest
import torch
import torch_npu
from support import use_chip


def states():
    var, m, v, grad = torch.randn(4, 3, 7)
    return [var, m, v.abs(), grad]


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("chip", ["A2", "950"])
def test_adam(nesterov, chip):
    use_chip(chip)
    var, m, v, g = (each.double() for each in states())
    *out, grad = (each.float().npu() for each in (var, m, v, g))
    found = torch_npu.npu_apply_adam(0.7, 0.8, 0.1, 0.9, 0.99, 0.01, grad, None, nesterov, out=out)
    m, v = m + 0.1 * (g - m), v + 0.01 * (g * g - v)
    var -= 0.1 * math.sqrt(0.2) / 0.3 * (0.9 * m + 0.1 * g if nesterov else m) / (v.sqrt() + 0.01)
    assert all(a is b for a, b in zip(found, out, strict=True))
    torch.testing.assert_close([it.cpu() for it in out], [it.float() for it in (var, m, v)])


@pytest.mark.parametrize(("chip", "v"), [("A2", 0), ("950", 0.01)])
def test_adam_rounds_its_scalars_where_the_card_does(chip, v):
    use_chip(chip)
    out = [torch.zeros(1).half().npu() for _ in range(3)]
    grad = torch.full([1], 10.0).half().npu()
    torch_npu.npu_apply_adam(0.5, 0.5, 0.1, 0.5, 0.9999, 1, grad, False, False, out=out)
    assert out[2].item() == pytest.approx(v, rel=1e-3)


@pytest.mark.parametrize(
    ("max_norm", "clip", "step_size", "mode"),
    [(-1, 1, None, 0), (2, 0.25, None, 0), (9, 1, 0.3, 1)],
)
def test_bert_adam(max_norm, clip, step_size, mode):
    var, m, v, g = (each.double() for each in states())
    *out, grad = (each.float().npu() for each in (var, m, v, g))
    scalars = max_norm, 8, 0.2, step_size, mode
    torch_npu.npu_bert_apply_adam(0.1, 0.9, 0.99, 0.01, grad, *scalars, out=out)
    m, v = 0.9 * m + 0.1 * clip * g, 0.99 * v + 0.01 * (clip * g) ** 2
    var -= (step_size or 0.1) * m / (v.sqrt() + 0.01) + 0.1 * 0.2 * var
    torch.testing.assert_close([it.cpu() for it in out], [it.float() for it in (var, m, v)])


def test_a_step_needs_its_states_and_a_known_mode():
    *out, grad = (each.npu() for each in states())
    arguments = 0.1, 0.9, 0.99, 0.01, grad, 1, 1, 0
    with pytest.raises(RuntimeError, match=r"pass out=\(var, m, v\)"):
        torch_npu.npu_bert_apply_adam(*arguments)
    with pytest.raises(RuntimeError, match="adam_mode 1 needs step_size"):
        torch_npu.npu_bert_apply_adam(*arguments, None, 1, out=out)
    with pytest.raises(NotImplementedError, match=r"step_size .* in adam_mode 0"):
        torch_npu.npu_bert_apply_adam(*arguments, 0.1, 0, out=out)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("count", "rows"), [(0, 1), (8, 1), (43, 3)])
def test_sign_bits(dtype, count, rows):
    values = [0.0, -0.0, math.nan, *torch.randn(40).tolist()][:count]
    number = sum(1 << place for place, value in enumerate(values) if not value < 0)
    packed = torch_npu.npu_sign_bits_pack(torch.tensor(values, dtype=dtype).npu(), rows)
    assert len(packed) == rows
    assert bytes(packed.flatten().tolist()) == number.to_bytes(-(-count // 8), "little")
    signs = torch_npu.npu_sign_bits_unpack(packed.flatten(), 4, dtype)
    assert (len(signs), signs.dtype) == (4, dtype)
    assert signs.flatten().tolist() == [
        2 * (number >> i & 1) - 1 for i in range(8 * packed.numel())
    ]


def test_rows_of_signs_must_be_whole():
    with pytest.raises(RuntimeError, match="divide the result's 3 elements, but got 2"):
        torch_npu.npu_sign_bits_pack(torch.ones(17).npu(), 2)


def test_each_overflow_flag_is_cleared_on_its_own():
    use_chip("910A")
    status = torch.zeros(8).npu()

    def flags():
        return [torch_npu.npu_get_float_status(status, mode)[0].item() for mode in (0, 1)]

    large = torch.tensor([6e4]).half().npu()
    large.mul_(2)
    torch_npu.npu_clear_float_status(status, 1)
    assert flags() == [1, 0]
    large.mul_(2)
    assert [torch_npu._amp_foreach_non_finite_check([large]) for _ in range(2)] == [True, False]
    assert flags() == [0, 1]
    with pytest.raises(RuntimeError, match="mode must be 0, or 1 for the debug flag, but got 2"):
        torch_npu.npu_get_float_status(status, 2)


def test_swapped_memory_takes_none_of_the_cards():
    before = torch.npu.memory_allocated(1)
    x = torch_npu.empty_with_swapped_memory([300, 7], dtype=torch.half, device="npu:1")
    x.fill_(2).mul_(3)
    assert torch.npu.memory_allocated(1) <= before and x.device.index == 1
    assert torch.equal(x.cpu(), torch.full([300, 7], 6).half())
    with pytest.raises(torch.OutOfMemoryError, match="the host has no room"):
        torch_npu.empty_with_swapped_memory([2**50])


def test_prefetch_checks_its_range_against_the_padded_storage():
    weight = torch.ones(5, 18).half().npu()
    assert torch_npu.npu_prefetch(torch_npu.npu_format_cast(weight, 29), None, 2**40, 1000) is None
    with pytest.raises(RuntimeError, match="within the 180 bytes of self, but got 180"):
        torch_npu.npu_prefetch(weight, weight, 1, 180)
    with pytest.raises(RuntimeError, match="max_size must be positive, but got 0"):
        torch_npu.npu_prefetch(weight, None, 0)
