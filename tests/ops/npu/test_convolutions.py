import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare
from support import use_chip


def operands(axes, weight, bias):
    shapes = [(2, 4, *(5, 6, 7)[:axes]), (*weight, *(2, 3, 2)[:axes]), (bias,)]
    return [rand(*shape, dtype=torch.half, grad=True) for shape in shapes]


def gradients(function, leaves):
    """A random gradient of the result, and those of the leaves in float64."""
    twins = [exact(leaf) for leaf in leaves]
    y = function(*twins)
    dy = rand(*y.shape, dtype=torch.half)
    return dy, torch.autograd.grad(y, twins, exact(dy))


def assert_gradients(results, expected, weight_dtype):
    for i, (result, value) in enumerate(zip(results, expected, strict=True)):
        assert_close(result, value, weight_dtype if i == 1 else torch.half)


@pytest.mark.parametrize("axes", [2, 3])
def test_convolution(axes):
    x, weight, _ = leaves = operands(axes, (6, 2), 6)
    settings = [[2, 1, 2][:axes], [1, 0, 2][:axes], [1, 2, 3][:axes], 2]
    stock = getattr(F, f"conv{axes}d")
    dy, expected = gradients(lambda *t: stock(*t, *settings), leaves)
    compare(torch_npu.npu_convolution, stock, leaves + settings, [dy])
    compare(getattr(torch_npu, f"npu_conv{axes}d"), stock, [x, weight, None, *settings])
    backward = getattr(torch_npu, f"npu_conv{axes}d_backward")
    assert_gradients(backward(x, dy, weight, *settings, [True] * 3), expected, torch.float)
    only_weight = backward(x, dy, weight, *settings, [False, True, False])
    assert [result is None for result in only_weight] == [True, False, True]


@pytest.mark.parametrize("axes", [2, 3])
def test_transposed_convolution(axes):
    def stock(x, weight, bias, padding, extra, stride, dilation, groups):
        function = getattr(F, f"conv_transpose{axes}d")
        return function(x, weight, bias, stride, padding, extra, groups, dilation)

    x, weight, _ = leaves = operands(axes, (4, 3), 6)
    settings = [[1, 0, 2][:axes], [1, 0, 1][:axes], [2, 1, 3][:axes], [1, 2, 3][:axes], 2]
    dy, expected = gradients(lambda *t: stock(*t, *settings), leaves)
    compare(torch_npu.npu_convolution_transpose, stock, leaves + settings, [dy])
    if axes == 2:
        compare(torch_npu.npu_conv_transpose2d, stock, leaves + settings)
    backward = getattr(torch_npu, f"npu_conv_transpose{axes}d_backward")
    assert_gradients(backward(x, dy, weight, *settings, [True] * 3), expected, torch.float)


def test_gradients_of_atens_convolutions():
    stride, padding, extra, dilation = [2, 1], [1, 0], [1, 0], [1, 2]
    sizes = [[2, 3], stride, padding]

    x, weight, _ = operands(2, (8, 1), 8)
    dy, expected = gradients(
        lambda *t: F.conv2d(*t, None, stride, padding, dilation, 4), [x, weight]
    )
    results = torch_npu._conv_depthwise2d_backward(dy, x, weight, *sizes, dilation, [True] * 2)
    assert_gradients(results, expected, torch.half)

    x, weight, _ = leaves = operands(2, (6, 4), 6)
    dy, expected = gradients(lambda *t: F.conv2d(*t, stride, padding, dilation), leaves)
    results = torch_npu.slow_conv_dilated2d_backward(dy, x, weight, *sizes, dilation, [True] * 3)
    assert_gradients(results, expected, torch.half)

    x, weight, _ = leaves = operands(2, (4, 6), 6)
    dy, expected = gradients(
        lambda *t: F.conv_transpose2d(*t, stride, padding, extra, 1, dilation), leaves
    )
    results = torch_npu.slow_conv_transpose2d_backward(
        dy, x, weight, *sizes, extra, dilation, [True] * 3
    )
    assert_gradients(results, expected, torch.half)


def test_a_float16_image_is_in_nc1hwc0():
    use_chip("910A")
    y = torch_npu.npu_conv2d(*operands(2, (6, 4), 6), [1, 1], [0, 0], [1, 1], 1)
    assert torch_npu.get_npu_format(y) == 3
