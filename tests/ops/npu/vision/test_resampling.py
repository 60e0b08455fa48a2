"""Region pooling and deformable convolution, against grid_sample and slices in float64."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import use_chip
from torch.testing import assert_close

ROIS = torch.tensor(
    [
        [1, 1.3, 2.2, 9.1, 8.6],
        [0, -9.3, -3.1, 30.9, 13.2],
        [1, 4.2, 4.1, 4.9, 4.6],
        [0, 8.2, 9.1, 3.3, 2.2],
    ]
)


def interpolate(images, x, y, padding_mode):
    height, width = images.shape[-2:]
    grid = torch.stack([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1)
    return F.grid_sample(images, grid, padding_mode=padding_mode, align_corners=True)


def aligned(images, roi, size, samples, mode):
    start = roi[1:3].double() / 2 - 0.5 * (mode >= 2)
    extent = (roi[3:] - roi[1:3] + (mode == 1)).double() / 2
    extent = extent if mode >= 2 else extent.clamp(min=1)
    counts = [samples or math.ceil(extent[i] / size[1 - i]) for i in range(2)]
    if min(counts) < 1:
        return images.new_zeros(1, images.size(1), *size)
    points = [counts[i] * size[1 - i] for i in range(2)]
    x, y = torch.meshgrid(
        [start[i] + (torch.arange(n).double() + 0.5) * extent[i] / n for i, n in enumerate(points)],
        indexing="xy",
    )
    near = (x >= -1) & (x <= images.size(3)) & (y >= -1) & (y <= images.size(2))
    return F.avg_pool2d(
        near * interpolate(images[None, int(roi[0])], x[None], y[None], "border"), counts[::-1]
    )


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", range(4))
def test_roi_align_and_its_gradient(mode, samples):
    x, grad = torch.randn(2, 3, 6, 7), torch.randn(4, 3, 2, 3)
    wide = x.double().requires_grad_()
    expected = torch.cat([aligned(wide, roi, (2, 3), samples, mode) for roi in ROIS])
    expected.backward(grad.double())
    actual = torch_npu.npu_roi_align(x.npu(), ROIS.npu(), 0.5, 2, 3, samples, mode)
    assert_close(actual.cpu(), expected.float())
    back = torch_npu.npu_roi_alignbk(
        grad.npu(), ROIS.npu(), x.shape, 3, 2, 0.5, samples, None if mode == 1 else mode
    )
    assert_close(back.cpu(), wide.grad.float())


def test_a_vast_region_is_sampled_only_where_the_image_is():
    rois = torch.tensor([[0, -(2.0**40), 0, 2.0**40, 4]]).npu()
    mean = torch_npu.npu_roi_align(torch.ones(1, 1, 6, 7).npu(), rois, 1.0, 1, 1, 0, 0)
    assert mean.item() == pytest.approx(8 / 2**41, abs=0, rel=1e-5)


@pytest.mark.parametrize(
    ("column", "value", "rule"), [(0, 2, "images from 0 to 1"), (3, math.nan, "finite")]
)
def test_regions_are_checked(column, value, rule):
    rois = ROIS.clone()
    rois[1, column] = value
    with pytest.raises(RuntimeError, match=f"npu_roi_align: .*{rule}.* region 1"):
        torch_npu.npu_roi_align(torch.ones(2, 1, 6, 7).npu(), rois.npu(), 0.5, 2, 2, 2, 0)


def test_position_sensitive_pooling_and_its_gradient():
    x, grad = torch.randn(2, 12, 6, 7), torch.randn(4, 3, 2, 2)
    wide = x.double().requires_grad_()
    expected = torch.zeros(grad.shape).double()
    for k, i, j in itertools.product(range(4), range(2), range(2)):
        image, x1, y1, x2, y2 = ROIS[k].round().tolist()
        spans = []
        for low, high, part in (y1, y2, i), (x1, x2, j):
            each = max((high + 1 - low) / 2, 0.1) / 2
            edges = math.floor(low / 2 + part * each), math.ceil(low / 2 + (part + 1) * each)
            spans.append(slice(*(max(edge, 0) for edge in edges)))
        window = wide[int(image), 2 * i + j :: 4, spans[0], spans[1]]
        expected[k, :, i, j] = window.mean((1, 2)) if window.numel() else 0
    expected.backward(grad.double())

    ours, rois = x.npu().requires_grad_(), ROIS.view(2, 2, 5).mT.npu()
    actual = torch_npu.npu_ps_roi_pooling(ours, rois, 0.5, 2, 3)
    actual.backward(grad.npu())
    assert_close((actual.cpu(), ours.grad.cpu()), (expected.float(), wide.grad.float()))
    assert_close(
        torch_npu.npu_ps_roi_pooling_backward(grad.npu(), rois, 0.5, 2, 3, [6, 7]), ours.grad
    )


@pytest.mark.parametrize("modulated", [True, False])
def test_deformable_convolution_and_its_gradients(modulated):
    # A 2 x 3 kernel in 2 groups, with 3 deformable groups, gives 4 x 5 positions.
    shapes = (2, 6, 7, 8), (4, 3, 2, 3), (2, (2 + modulated) * 18, 4, 5), (4,)
    ours = [torch.randn(shape).npu().requires_grad_() for shape in shapes]
    x, weight, offset, bias = leaves = [
        each.detach().cpu().double().requires_grad_() for each in ours
    ]
    moves = offset.view(2, -1, 3, 2, 3, 4, 5)
    samples = x.new_zeros(2, 6, 8, 15)
    for group, i, j in itertools.product(range(3), range(2), range(3)):
        dx, dy, *mask = moves[:, :, group, i, j].unbind(1)
        own = slice(2 * group, 2 * group + 2)
        places = dx + torch.arange(5) + 2 * j - 1, dy + 2 * torch.arange(4)[:, None] + i - 2
        values = interpolate(x[:, own], *places, "zeros")
        samples[:, own, i::2, j::3] = values * mask[0][:, None] if mask else values
    expected = F.conv2d(samples, weight, bias, stride=(2, 3), groups=2)

    actual = torch_npu.npu_deformable_conv2d(
        *ours, [2, 3], [1, 1, 2, 1], [2, 0, 1, 0], [1, 1, 1, 2], 2, 3, modulated
    )
    assert_close([each.cpu() for each in actual], [expected.float(), samples.float()])
    grad = torch.randn(expected.shape)
    actual[0].backward(grad.npu())
    expected.backward(grad.double())
    assert_close([each.grad.cpu() for each in ours], [each.grad.float() for each in leaves])


@pytest.mark.parametrize(("chip", "dtype"), [("A2", torch.float32), ("950", torch.float16)])
def test_deformable_convolution_without_offsets_is_convolution(chip, dtype):
    use_chip(chip)
    x, weight = torch.randn(1, 2, 5, 5).half(), torch.randn(3, 2, 3, 3).half()
    offset = torch.zeros(1, 18, 5, 5).half()
    actual, _ = torch_npu.npu_deformable_conv2d(
        x.npu(), weight.npu(), offset.npu(), None, [3, 3], [1] * 4, [1] * 4, modulated=False
    )
    assert_close(actual.cpu(), F.conv2d(x.double(), weight.double(), padding=1).to(dtype))
