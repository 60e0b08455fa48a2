"""Boxes as offsets from anchors, and the anchors' assignment, on cases worked by hand."""

from math import log

import pytest
import torch
import torch_npu
from torch.testing import assert_close

MEANS_AND_STDS = (0.5, -1, 0, 0.25, 0.5, 0.25, 2, 4)
# Sides of 4 and 8 pixels become 8 and 2, and the centre moves by (3, -2).
ANCHOR, BOX = [[2.0, 10, 5, 17]], [[3.0, 11, 10, 12]]
DELTAS = [[(3 / 4 - 0.5) / 0.5, (-2 / 8 + 1) / 0.25, log(2) / 2, (log(1 / 4) - 0.25) / 4]]


def npu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).npu()


def test_encode_has_half_precision():
    actual = torch_npu.npu_bounding_box_encode(npu(ANCHOR), npu(BOX), *MEANS_AND_STDS)
    assert_close(actual, npu(DELTAS), rtol=1e-3, atol=0)
    assert torch.equal(actual, actual.half().float())


@pytest.mark.parametrize(
    ("image", "clip", "expected"),
    [
        ([99, 99], 0.016, BOX),
        ([12, 9], 0.016, [[3, 11, 8, 11]]),
        ([99, 99], 0.5, [[3, 10, 10, 13]]),
    ],
)
def test_decode(image, clip, expected):
    actual = torch_npu.npu_bounding_box_decode(
        npu(ANCHOR), npu(DELTAS), *MEANS_AND_STDS, image, clip
    )
    assert_close(actual, npu(expected))


def test_rotated_boxes():
    anchor, box = npu([2, 10, 6, 18, -45]), npu([3, 11, 11, 13, 60])
    weight = torch.tensor([1.0, 2, 3, 4, 5])
    deltas = npu([3 / 4, -2 / 8, log(2), log(1 / 4), 3**0.5 + 1]) * weight.npu()
    anchor, box, deltas = (each.view(1, 5, 1).expand(2, 5, 3) for each in (anchor, box, deltas))
    assert_close(torch_npu.npu_rotated_box_encode(anchor, box, weight), deltas)
    assert_close(torch_npu.npu_rotated_box_decode(anchor, deltas, weight.npu()), box)


def test_yolo_targets():
    anchors, boxes = npu([[2, 10, 6, 18]] * 2), npu([[3, 11, 11, 13], [90, 0, 90, 8]])
    expected = [[3 / 8 + 0.5, 0.5 - 2 / 8, log(2), log(1 / 4)], [1 - 1e-6, 1e-6, log(1e-6), 0]]
    actual = torch_npu.npu_yolo_boxes_encode(anchors, boxes, npu([8, 4], torch.int32))
    assert_close(actual, npu(expected), rtol=1e-6, atol=0)


def test_response_flags():
    boxes = npu(
        [[0, 0, 10, 10], [90, -9, 99, -1]]
    )  # Their centres are in (1, 2), and off the grid.
    expected = torch.zeros(3, 4, 2, dtype=torch.uint8)
    expected[1, 2] = expected[0, 3] = 1
    assert_close(
        torch_npu.npu_anchor_response_flags(boxes, [3, 4], [2, 4], 2).cpu(), expected.flatten()
    )


@pytest.mark.parametrize(
    ("truths", "least", "ties", "expected"),
    [
        (2, 0.0, True, [1, 2, 2, -1, 1, -1]),
        (9, 0.0, False, [1, 2, -1, -1, 1, -1]),
        (2, 0.4, True, [1, -1, -1, -1, 1, -1]),
        (1, 0.0, True, [1, -1, -1, -1, 1, -1]),
    ],
)
def test_grid_assignment(truths, least, ties, expected):
    overlaps = npu([[0.9, 0.1, 0.1, 0.8, 0.6, 0.2], [0.1, 0.3, 0.3, 0.3, 0.1, 0.1]])
    responsible = npu([1, 1, 1, 0, 1, 1], torch.uint8)
    best = [x for axis in (0, 1) for x in (overlaps.amax(axis), overlaps.argmax(axis).int())]
    actual = torch_npu.npu_grid_assign_positive(
        npu([-1] * 6), overlaps, responsible, *best, truths, 0.5, least, ties
    )
    assert actual.tolist() == expected
