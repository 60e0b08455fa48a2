import pytest
import torch
import torch_npu
from ops.npu.quant_support import HIFLOAT8, hifloat8_round
from ops.npu.serving.common import assert_rounded, call, half
from support import use_chip


def updated(cache, places, updates, axis):
    result = cache.to(updates.dtype, copy=True)
    for (entry, start), update in zip(places, updates, strict=True):
        result[entry].narrow(axis % cache.dim() - 1, start, updates.size(axis)).copy_(update)
    return result


@pytest.mark.parametrize("axis", [1, -2, 3])
@pytest.mark.parametrize("indices", [[3, 0], [[2, 1], [0, 3], [2, 2]]])
def test_scatter_update(indices, axis):
    cache = half(3, 5, 6, 7).transpose(1, 2)
    updates = half(*cache.shape).narrow(axis, 0, 2)[: len(indices)]
    places = indices if isinstance(indices[0], list) else enumerate(indices)
    expected = updated(cache, places, updates, axis)
    copy, arguments = call(torch_npu.scatter_update, cache, torch.tensor(indices), updates, axis)
    assert torch.equal(arguments[0].cpu(), cache)
    assert torch_npu.scatter_update_(*arguments) is arguments[0]
    assert torch.equal(arguments[0].cpu(), expected)
    assert torch.equal(copy.cpu(), expected)


def test_an_update_must_fit():
    with pytest.raises(RuntimeError, match=r"update 1 must stay within self.*2 places at 4"):
        call(torch_npu.scatter_update_, half(2, 5, 4), torch.tensor([3, 4]), half(2, 2, 4), 1)


@pytest.mark.parametrize("operator", ["npu_quant_scatter", "npu_quant_scatter_"])
def test_quant_scatter(operator):
    cache, updates = torch.ones(2, 3, 9, 32, dtype=torch.int8), half(2, 3, 2, 32)
    scales, zero_points = torch.rand(1, 1, 1, 32) / 30 + 0.01, torch.randint(-9, 9, (32,)).int()
    indices = torch.tensor([7, 0], dtype=torch.int32)
    result, _ = call(getattr(torch_npu, operator), cache, indices, updates, scales, zero_points)
    codes = updates.double() / scales + zero_points
    assert_rounded(result, updated(cache, enumerate([7, 0]), codes, -2))


def test_quant_scatter_in_the_modes_of_the_950():
    use_chip("950")
    rest = torch.tensor([0]).int(), (updates := half(1, 1, 32)), torch.full([32], 0.25)
    int8 = torch.zeros(1, 1, 32, dtype=torch.int8)
    result, _ = call(torch_npu.npu_quant_scatter, int8, *rest, round_mode="floor")
    assert torch.equal(result.cpu(), (updates * 4).floor().char())
    e5m2 = torch.zeros(1, 1, 32, dtype=torch.float8_e5m2)
    result, _ = call(torch_npu.npu_quant_scatter, e5m2, *rest, dst_type=torch.float8_e5m2)
    assert_rounded(result, updates.double() * 4)
    options = {"dst_type": HIFLOAT8, "round_mode": "round"}
    result, _ = call(torch_npu.npu_quant_scatter, e5m2.view(torch.uint8), *rest, **options)
    values = torch_npu.npu_dtype_cast(result, torch.float32, input_dtype=HIFLOAT8)
    assert torch.equal(values.cpu(), hifloat8_round(updates.float() * 4))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("axis", [1, -2, -1])
def test_scatter_list(axis, compiled):
    batch = half(3, 4, 5, 6)
    updates = half(3, 4, 5, 6).narrow(axis, 0, 2)
    expected = updated(batch, [(0, 2), (2, 1)], updates[::2], axis)
    tensors = [batch[0].npu(), batch[1].npu(), batch[2].mT.contiguous().npu().mT]
    rest = torch.tensor([2, 0, 1]).npu(), updates.npu(), torch.tensor([1, 0, 1]).byte().npu()

    def both(tensors):
        copies = torch_npu.npu_scatter_list(tensors, *rest, axis=axis)
        before = torch.stack(tensors)
        torch_npu.npu_scatter_list_(tensors, *rest, axis=axis)
        return copies, before

    run = torch.compile(both, backend="aot_eager", fullgraph=True) if compiled else both
    copies, before = run(tensors)
    assert torch.equal(before.cpu(), batch)
    assert torch.equal(torch.stack(copies).cpu(), expected)
    assert torch.equal(torch.stack(tensors).cpu(), expected)


@pytest.mark.parametrize("operator", ["npu_batch_gather_matmul", "npu_batch_gather_matmul_"])
@pytest.mark.parametrize("shrinks", [False, True])
def test_batch_gather_matmul(shrinks, operator):
    """Small integers keep every product exact."""
    y, x = (torch.randint(-9, 9, (7, width)).half() for width in (80, 48))
    down = torch.randint(-1, 2, (3, 2, 16, 48)).half() if shrinks else None
    up = torch.randint(-1, 2, (3, 2, 32, 16 if shrinks else 48)).half()
    indices = torch.tensor([2, 0, -1, 2, 2, 1, 0], dtype=torch.int32)
    result, copies = call(getattr(torch_npu, operator), y, x, up, indices, down, 1, 0.5, 16, 32)
    expected = y.double()
    for row, adapter in enumerate(indices):
        if adapter >= 0:
            low = down[adapter, 1].double() @ x[row].double() if shrinks else x[row].double()
            expected[row, 16:48] += 0.5 * up[adapter, 1].double() @ low
    assert result is copies[0]
    assert torch.equal(result.cpu().double(), expected)
