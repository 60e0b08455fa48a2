"""torch_npu.contrib's parts of vision models, against stock PyTorch."""

import colorsys
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_npu import contrib

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def npu(values):
    return torch.tensor(values).npu()


def test_overlaps():
    first, second = npu([[0, 0, 4, 4], [2, 0, 6, 4]]) / 10, npu([[0, 0, 4, 8]]) / 10
    for mode in "iou", "ptiou":
        actual = contrib.npu_iou(first, second, mode, is_normalized=True)
        assert_close(actual, npu([[16 / 32], [8 / 40]]), rtol=2e-3, atol=0)
    # Squares of side 2, one step apart on each axis, share 1 of 7 in a square of side 3.
    first, second = npu([[0.0, 0, 2, 2]]), npu([[1.0, 1, 2, 2]])
    assert_close(contrib.npu_giou(first, second), npu([[1 / 7 - 2 / 9]]))
    for loss in contrib.npu_diou, contrib.npu_ciou:
        assert_close(loss(first.T, second.T), npu([[1 / 7 - 2 / 18]]))


def test_suppression_leaves_out_the_background():
    boxes = npu([[0.0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]])
    scores = npu([[0.5, 0, 1], [0.75, 0, 1], [0, 0.5, 1]])
    found, classes = contrib.npu_multiclass_nms(
        boxes, scores, max_num=3, score_factors=npu([1, 0.5, 0.5])
    )
    assert found.tolist() == [[0, 0, 4, 4, 0.5], [8, 8, 9, 9, 0.25], [0] * 5]
    assert classes.tolist() == [0, 1, 0]
    found, _ = contrib.npu_batched_multiclass_nms(
        boxes.expand(2, 3, 4), scores.expand(2, 3, 3), max_num=1
    )
    assert found.tolist() == [[[0, 0, 4, 5, 0.75]]] * 2


def test_coders():
    anchor, box = npu([[2, 10, 5, 17]]), npu([[3, 11, 10, 12]])
    deltas = npu([[3 / 4, -2 / 8, math.log(2), math.log(1 / 4)]])
    encoded = contrib.npu_bbox_coder_encode_xyxy2xywh(anchor / 8, box / 8, None, [0.5] * 4, True, 8)
    assert_close(encoded, 2 * deltas, rtol=1e-3, atol=0)
    assert_close(contrib.npu_bbox_coder_decode_xywh2xyxy(anchor, deltas - 1, [1] * 4), box.float())
    targets = npu([[3 / 8 + 0.5, 0.5 - 2 / 8, math.log(7 / 3), math.log(1 / 7)]])
    assert_close(contrib.npu_bbox_coder_encode_yolo(anchor, box, npu([8])), targets)
    assert contrib.npu_single_level_responsible_flags([2, 2], box, [8, 8], 1).tolist() == [
        0,
        0,
        1,
        0,
    ]
    with pytest.raises(ValueError, match=r"must be \[N, 4\]"):
        contrib.npu_bbox_coder_encode_yolo(anchor, box.T, npu([8]))


def assert_same_function(ours, theirs, *inputs):
    """Both give the same results and the same gradients."""
    found = []
    for function, device in (ours, "npu"), (theirs, "cpu"):
        leaves = [each.to(device, copy=True).requires_grad_() for each in inputs]
        result = function(*leaves)
        weights = torch.linspace(-1, 2, result.numel()).view_as(result).to(device)
        found.append(
            [each.cpu() for each in (result, *torch.autograd.grad(result, leaves, weights))]
        )
    assert_close(*found)


def test_regions_that_cover_the_image_are_average_pooling():
    align = contrib.ROIAlign((2, 4), 0.5, 0)
    assert_same_function(
        lambda x: align(x, npu([[0.0, 0, 0, 16, 12]])),
        nn.AvgPool2d((3, 2)),
        torch.randn(1, 3, 6, 8),
    )
    pool, rois = contrib.PSROIPool(2, 2, 1.0, 2, 1), npu([[[0.0], [0], [0], [7], [5]]])
    assert_same_function(
        lambda x: pool(x, rois),
        lambda x: F.avg_pool2d(x, (3, 4)).view(4, 4).diagonal().view(1, 1, 2, 2),
        torch.randn(1, 4, 6, 8),
    )


def test_deformable_convolution_starts_as_half_a_convolution():
    layer = contrib.DCNv2(4, 6, (3, 2), stride=2, padding=1, groups=2, deformable_groups=2)
    assert list(layer.state_dict()) == ["weight", "bias", "conv_offset.weight", "conv_offset.bias"]
    x = torch.randn(2, 4, 7, 7)
    expected = F.conv2d(x / 2, layer.weight, stride=2, padding=1, groups=2)
    assert_close(layer.npu()(x.npu()).cpu(), expected)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_offsets_are_pairs_of_y_and_x(is_indexed):
    def ours(x, offset, mask, weight, bias):
        orders = [npu([1, 3, 0, 2]), npu([2, 0, 3, 1])] if is_indexed else []
        function = contrib.module.deform_conv.ModulatedDeformConv2dFunction
        return function.apply(x, offset, mask, weight, bias, True, 1, 0, 1, 1, 2, *orders)

    def theirs(x, offset, mask, weight, bias):
        grid = F.affine_grid(torch.eye(2, 3)[None], (1, 1, 5, 5), align_corners=True)
        moves = offset.view(2, 2, 5, 5).flip(1).permute(0, 2, 3, 1) / 2
        samples = F.grid_sample(x.transpose(0, 1), grid + moves, align_corners=True)
        return F.conv2d(samples.transpose(0, 1) * mask, weight, bias)

    shapes = (1, 2, 5, 5), (1, 4, 5, 5), (1, 2, 5, 5), (3, 2, 1, 1), (3,)
    assert_same_function(ours, theirs, *(torch.randn(shape) / 2 for shape in shapes))


@pytest.mark.parametrize(("groups", "split"), [(2, True), (2, False), (3, True)])
def test_channel_shuffle(groups, split):
    layer = contrib.ChannelShuffle(12, groups, split)
    assert_same_function(
        lambda *x: torch.cat(layer(*x), 1) if split else layer(*x),
        lambda *x: F.channel_shuffle(torch.cat(x, 1), groups),
        *torch.randn(2, 2, 6, 3, 3),
    )


def test_roll():
    assert_same_function(
        lambda x: contrib.roll(x, (-1, 2), (1, 2)),
        lambda x: x[:, [1, 2, 0]][:, :, [2, 3, 0, 1]],
        torch.randn(2, 3, 4, 5),
    )


def test_focus():
    layer, x = contrib.Focus(3, 5, 3), torch.randn(2, 3, 8, 8)
    blocks = F.pixel_unshuffle(x, 2).view(2, 3, 2, 2, 4, 4).permute(0, 3, 2, 1, 4, 5).flatten(1, 3)
    convolved = F.conv2d(blocks, layer.state_dict()["conv.conv.weight"], padding=1)
    expected = F.leaky_relu(F.batch_norm(convolved, None, None, training=True), 0.1)
    assert_close(layer.npu()(x.npu()).cpu(), expected)


def test_colour_jitter():
    def jitter(pixels, **fixed):
        return contrib.FusedColorJitter(**{name: (v, v) for name, v in fixed.items()})(pixels)

    pixels = np.random.default_rng(0).uniform(70, 190, (3, 4, 3))
    assert_close(jitter(pixels, brightness=0.5, contrast=2), pixels - 127.5 / 2)
    assert_close(
        jitter(pixels, saturation=0), (pixels @ [0.299, 0.587, 0.114])[..., None].repeat(3, 2)
    )
    y, i, q = colorsys.rgb_to_yiq(150, 100, 120)
    turned = jitter(np.array([[[150.0, 100, 120]]]), hue=90 / 255)
    assert colorsys.rgb_to_yiq(*turned[0, 0]) == pytest.approx((y, -q, i), abs=0.5)

    image = pytest.importorskip("PIL.Image").fromarray(pixels.astype(np.uint8))
    assert jitter(image) == image
