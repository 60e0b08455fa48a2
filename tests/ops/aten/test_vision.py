"""Where pooling, grid sampling and packing differ from the CPU's by more than a rule."""

import contextlib
import functools

import pytest
import torch
import torch.nn.functional as F
from support import findings, use_chip
from torch import int32, int64
from torch._subclasses import FakeTensorMode

POOLS = {
    "1d": (functools.partial(F.max_pool1d, kernel_size=2), (2, 3, 6)),
    "2d": (functools.partial(F.max_pool2d, kernel_size=2), (2, 3, 4, 6)),
    "3d": (functools.partial(F.max_pool3d, kernel_size=2), (2, 3, 4, 4, 6)),
    "adaptive": (functools.partial(F.adaptive_max_pool3d, output_size=2), (2, 3, 4, 4, 5)),
}
MODES = [contextlib.nullcontext, torch.inference_mode]


def defects(found):
    return [it.operator for it in found if it.kind.value == "defect"]


@pytest.mark.parametrize(
    ("name", "chip", "compatible", "dtype", "are_indices"),
    [
        ("1d", "A2", False, int64, False),
        ("1d", "A2", True, int32, True),
        ("2d", "A2", False, int64, False),
        ("2d", "A2", True, int32, True),
        ("2d", "310P", True, int64, False),
        ("2d", "950", False, int32, True),
        ("3d", "A2", False, int32, True),
        ("3d", "310B", False, int64, False),
        ("adaptive", "A2", False, int32, True),
        ("adaptive", "950", False, int64, True),
    ],
)
def test_indices_and_gradients(name, chip, compatible, dtype, are_indices):
    use_chip(chip)
    torch.npu.use_compatible_impl(compatible)
    pool, shape = POOLS[name]
    theirs = torch.randn(shape, requires_grad=True)
    ours = theirs.detach().npu().requires_grad_()
    with findings() as found:
        values, indices = pool(ours, return_indices=True)
    expected_values, expected_indices = pool(theirs, return_indices=True)
    torch.testing.assert_close(indices.cpu(), expected_indices.to(dtype))
    assert bool(defects(found)) != are_indices
    values.square().sum().backward()
    expected_values.square().sum().backward()
    torch.testing.assert_close(ours.grad.cpu(), theirs.grad)
    for mode in MODES:
        with mode():
            assert pool(ours, return_indices=True)[1].dtype == dtype
            with FakeTensorMode():
                assert pool(torch.empty(shape, device="npu"), return_indices=True)[1].dtype == dtype


@pytest.mark.parametrize("tensors", [contextlib.nullcontext, FakeTensorMode])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("chip", ["A2", "910A"])
def test_pooling_without_indices_is_no_finding(chip, mode, tensors):
    use_chip(chip)
    with findings() as found, mode(), tensors():
        for pool, shape in POOLS.values():
            values = pool(torch.ones(shape, device="npu", requires_grad=True))
            if values.requires_grad:
                values.sum().backward()
    assert not defects(found)


def test_indices_go_into_an_int32_out():
    x = torch.randn(1, 2, 4, 4, 4)
    values, indices = torch.empty(0).npu(), torch.empty(0, dtype=int32).npu()
    torch.ops.aten.max_pool3d_with_indices.out(x.npu(), [2] * 3, out=values, indices=indices)
    expected_values, expected_indices = F.max_pool3d(x, 2, return_indices=True)
    torch.testing.assert_close(values.cpu(), expected_values)
    torch.testing.assert_close(indices.cpu(), expected_indices.int())


class Pools(torch.nn.Module):
    def __init__(self, return_indices):
        super().__init__()
        self.return_indices = return_indices

    def forward(self, x):
        x = F.adaptive_max_pool3d(F.max_pool2d(x, 2), 4)
        return F.max_pool3d(x, 2, return_indices=self.return_indices)


@pytest.mark.parametrize("return_indices", [False, True])
@pytest.mark.parametrize("how", ["compile", "export"])
def test_compiled_pooling_agrees_with_eager(how, return_indices):
    model, x = Pools(return_indices), torch.randn(2, 5, 10, 12, requires_grad=True)
    ours = x.detach().npu().requires_grad_()
    with findings() as found:
        if how == "compile":
            results = torch.compile(model, backend="aot_eager", fullgraph=True)(ours)
        else:
            program = torch.export.export(model, (ours,))
            results = program.module()(ours)
    assert not defects(found)
    expected = model(x)
    if return_indices:
        torch.testing.assert_close(results[1].cpu(), expected[1].int())
        if how == "export":
            for each in (program, program.run_decompositions()):
                assert each.graph.output_node().args[0][1].meta["val"].dtype == int32
        results, expected = results[0], expected[0]
    results.sum().backward()
    expected.sum().backward()
    torch.testing.assert_close(ours.grad.cpu(), x.grad)


@pytest.mark.parametrize("axes", [2, 3])
def test_aclop_samples_float16_by_a_float32_grid(axes):
    image = torch.randn(1, 2, *[4] * axes).half()
    grid = torch.rand(1, *[3] * axes, axes) * 2 - 1

    def run(*inputs):
        result = F.grid_sample(*(each.requires_grad_() for each in inputs), align_corners=False)
        return result, *torch.autograd.grad(result.sum(), inputs)

    with pytest.raises(RuntimeError, match="Half"):
        run(image.npu(), grid.npu())
    use_chip("310P")
    actual = run(image.npu(), grid.npu())
    assert [each.dtype for each in actual] == [torch.half, torch.half, torch.float]
    for ours, theirs in zip(actual, run(image.float(), grid), strict=True):
        torch.testing.assert_close(ours.cpu().half(), theirs.half())


def test_a_padding_value_is_honoured_and_reported():
    rnn = torch.nn.utils.rnn
    x = torch.randn(3, 2, 4)
    packed = rnn.pack_padded_sequence(x.npu(), [3, 2])
    with findings() as found:
        padded, _ = rnn.pad_packed_sequence(packed, padding_value=7)
    x[2, 1] = 7
    torch.testing.assert_close(padded.cpu(), x)
    assert defects(found) == ["_pad_packed_sequence"]
