"""The overlap of boxes and their suppression, against float64 geometry."""

import cmath
import math

import pytest
import torch
import torch_npu
from support import use_chip
from torch.testing import assert_close


def corners(count, spread=10):
    low = torch.rand(count, 2) * spread
    return torch.cat([low, low + 2 + torch.rand(count, 2) * 8], 1)


def area(boxes, margin=0):
    return (boxes[..., 2:] - boxes[..., :2] + margin).clamp(min=0).prod(-1)


def meet(a, b):
    return torch.cat([a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:])], -1)


def plain_iou(a, b):
    return area(meet(a, b)) / (area(a) + area(b) - area(meet(a, b)))


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize(
    ("chip", "name"), [("A2", "npu_iou"), ("A2", "npu_ptiou"), ("950", "npu_iou")]
)
def test_iou(chip, name, mode):
    use_chip(chip)
    boxes, truths = corners(5).half().double(), corners(3).half().double()[:, None]
    shared = area(meet(boxes, truths), 0.01 * (chip == "950"))
    expected = shared / (area(truths, 0.01) + (0 if mode else area(boxes, 0.01) - shared))
    actual = getattr(torch_npu, name)(boxes.float().npu(), truths[:, 0].float().npu(), mode)
    assert_close(actual.cpu(), expected.float(), rtol=1e-5 if chip == "950" else 1e-3, atol=1e-6)


def penalised(name, a, b, trans, mode):
    if trans:
        a, b = (
            torch.cat([x[..., :2] - x[..., 2:] / 2, x[..., :2] + x[..., 2:] / 2], -1)
            for x in (a, b)
        )
    shared = area(meet(a, b))
    overlap = shared / area(b) if mode else plain_iou(a, b)
    hull = a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])
    if name == "npu_giou":
        return overlap - 1 + (area(a) + area(b) - shared) / hull.prod(-1)
    gap = (a - b).unflatten(-1, (2, 2)).mean(-2)
    near = overlap - gap.square().sum(-1) / hull.square().sum(-1)
    if name == "npu_diou":
        return near
    own, true = (torch.atan2(*(x[..., 2:] - x[..., :2]).unbind(-1)) for x in (a, b))
    v = 4 / math.pi**2 * (true - own).square()
    return near - v * (v / (1 - overlap + v + 1e-9)).detach()


@pytest.mark.parametrize("name", ["npu_giou", "npu_diou", "npu_ciou"])
@pytest.mark.parametrize(
    ("trans", "is_cross", "mode"), [(True, False, 0), (False, True, 0), (False, False, 1)]
)
def test_penalised_iou_and_its_gradients(name, trans, is_cross, mode):
    use_chip("A2", lenient=not trans)
    boxes = [corners(6), corners(4 if is_cross else 6)]
    boxes[1][0] = boxes[0][0]  # Every minimum and maximum ties.
    ours = [each.T.npu().requires_grad_() for each in boxes]
    a, b = (each.double().requires_grad_() for each in boxes)
    expected = penalised(name, a[None], b[:, None] if is_cross else b, trans, mode)
    expected = expected.T if name == "npu_giou" else expected
    actual = getattr(torch_npu, name)(*ours, trans, is_cross, mode)
    assert_close(actual.cpu(), expected.float())
    weights = torch.randn(expected.shape)
    actual.backward(weights.npu())
    expected.backward(weights.double())
    assert_close([each.grad.T.cpu() for each in ours], [a.grad.float(), b.grad.float()])


def test_backward_is_refused_in_modes_that_only_forward_has():
    boxes = corners(3).T.npu().requires_grad_()
    with pytest.raises(RuntimeError, match="npu_diou_backward: trans must be True"):
        torch_npu.npu_diou(boxes, boxes).sum().backward()


def outline(box):
    x, y, width, height, degrees = box.tolist()
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    signs = [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    return [complex(x, y) + turn * complex(i * width, j * height) / 2 for i, j in signs]


def shared_area(a, b):
    """The hull of the points at which any two sides' lines cross, if they lie in both boxes."""
    sides = [(o[i], o[i - 3] - o[i]) for o in (outline(a), outline(b)) for i in range(4)]

    def cross(p, q):
        return (p.conjugate() * q).imag

    crossings = [
        p + u * cross(q - p, v) / cross(u, v)
        for p, u in sides
        for q, v in sides
        if abs(cross(u, v)) > 1e-9
    ]
    hull = [z for z in crossings if all(cross(u, z - p) > -1e-9 for p, u in sides)]
    hull = sorted(hull, key=lambda z: cmath.phase(z - sum(hull) / len(hull)))
    return sum(cross(hull[i - 1], z) for i, z in enumerate(hull)) / 2


def rotated(*shape):
    return torch.rand(*shape, 5) * torch.tensor([8, 8, 8, 8, 360]) + torch.tensor(
        [0, 0, 1, 1, -180]
    )


def as_corners(boxes, sign=1):
    centre, size, angle = boxes.split(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2, sign * angle], -1)


@pytest.mark.parametrize("trans", [False, True])
def test_rotated_overlap(trans):
    boxes, queries = rotated(2, 4), rotated(2, 3)
    queries[0, 0] = boxes[0, 0]
    shared = torch.tensor(
        [[[shared_area(a, b) for b in queries[i]] for a in boxes[i]] for i in range(2)]
    ).float()
    own, other = boxes[:, :, None, 2:4].prod(-1), queries[:, None, :, 2:4].prod(-1)
    given = [(as_corners(each) if trans else each).npu() for each in (boxes, queries)]
    assert_close(torch_npu.npu_rotated_overlaps(*given, trans).cpu(), shared)
    assert_close(torch_npu.npu_rotated_iou(*given, trans).cpu(), shared / (own + other - shared))
    assert_close(torch_npu.npu_rotated_iou(*given, trans, 1).cpu(), shared / own)


def suppress(boxes, scores, least_score, most_overlap, overlap=plain_iou):
    left = [
        i for i in scores.argsort(descending=True, stable=True).tolist() if scores[i] > least_score
    ]
    kept = []
    while left:
        kept.append(best := left.pop(0))
        left = [i for i in left if overlap(boxes[best].double(), boxes[i].double()) <= most_overlap]
    return kept


@pytest.mark.parametrize("most", [3, 40])
def test_nms_v4(most):
    boxes, scores = corners(30), torch.randint(10, [30]) / 10
    kept = suppress(boxes, scores, 0.25, 0.3)[:most]
    thresholds = torch.tensor(0.3).npu(), torch.tensor(0.25)
    indices, count = torch_npu.npu_nms_v4(
        boxes[:, [2, 1, 0, 3]].npu(), scores.npu(), most, *thresholds
    )
    assert (indices.tolist(), count.tolist()) == (kept + [0] * (most - len(kept)), len(kept))


def test_nms_with_mask():
    rows = torch.cat([corners(30), torch.linspace(1, 0.1, 30)[:, None], torch.randn(30, 3)], 1)
    boxes, indices, mask = torch_npu.npu_nms_with_mask(rows.npu(), 0.3)
    assert torch.equal(boxes.cpu(), rows[:, :5]) and indices.tolist() == list(range(30))
    assert mask.nonzero()[:, 0].tolist() == suppress(rows[:, :4], rows[:, 4], 0, 0.3)


@pytest.mark.parametrize(("variants", "total"), [(1, 5), (3, 12)])
def test_batch_nms(variants, total):
    use_chip("310P")
    boxes, scores = corners(24 * variants, 4).view(2, 12, variants, 4), torch.rand(2, 12, 3)
    *results, counts = torch_npu.npu_batch_nms(boxes.npu(), scores.npu(), 0.3, 0.4, 3, total)
    for image, own in enumerate(boxes.expand(2, 12, 3, 4)):
        rows = [
            [*own[i, label].tolist(), scores[image, i, label].item(), label]
            for label in range(3)
            for i in suppress(own[:, label], scores[image, :, label], 0.3, 0.4)[:3]
        ]
        rows = sorted(rows, key=lambda row: -row[4])[:total]
        assert counts[image] == len(rows)
        actual = torch.column_stack([each[image].cpu() for each in results])
        assert actual.tolist() == rows + [[0] * 6] * (total - len(rows))


@pytest.mark.parametrize(("mode", "most"), [(0, -1), (1, -1), (0, 2)])
def test_nms_rotated(mode, most):
    def overlap(a, b):
        shared = shared_area(a, b)
        return shared / (a[2] * a[3] + b[2] * b[3] - shared)

    boxes, scores = rotated(15), torch.rand(15)
    kept = suppress(boxes, scores, 0.2, 0.2, overlap)[: None if most < 0 else most]
    given = as_corners(boxes, -1) if mode else boxes
    indices, count = torch_npu.npu_nms_rotated(given.npu(), scores.npu(), 0.2, 0.2, most, mode)
    assert (indices.tolist(), count.tolist()) == (kept, [len(kept)])
