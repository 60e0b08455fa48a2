"""mmdetection's box functions, on the detection operators. Most compute in float32."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from foothill.contrib._messages import deprecated, require

Numbers = Sequence[float] | None


def box_dtype_check(box: Tensor) -> Tensor:
    return box.float()


def npu_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    mode: str = "ptiou",
    is_normalized: bool = False,
    normalized_scale: float = 100.0,
) -> Tensor:
    """The [N, M] overlaps of [N, 4] and [M, 4] corners. Boxes in (0, 1) are first scaled up."""
    deprecated("npu_iou", "torch_npu.npu_iou")
    require(mode in ("iou", "ptiou"), "npu_iou", "mode must be 'iou' or 'ptiou'", repr(mode))
    scale = normalized_scale if is_normalized else 1
    overlap = getattr(torch.ops.npu, f"npu_{mode}")
    return cast(Tensor, overlap(boxes2.float() * scale, boxes1.float() * scale))


def npu_giou(boxes1: Tensor, boxes2: Tensor, is_permuted: bool = True) -> Tensor:
    """Generalised IoU of centres and sizes, which are [N, 4] if `is_permuted`, or else [4, N]."""
    deprecated("npu_giou", "torch_npu.npu_giou")
    shapes = list(boxes1.shape), list(boxes2.shape)
    require(shapes[0] == shapes[1], "npu_giou", "the boxes must have one shape", shapes)
    pair = [(each.t() if is_permuted else each).float() for each in (boxes1, boxes2)]
    return cast(Tensor, torch.ops.npu.npu_giou(*pair, trans=True))


def npu_diou(
    boxes1: Tensor, boxes2: Tensor, trans: bool = True, is_cross: bool = False, mode: int = 0
) -> Tensor:
    deprecated("function.npu_diou", "torch_npu.npu_diou")
    return cast(Tensor, torch.ops.npu.npu_diou(boxes1, boxes2, trans, is_cross, mode))


def npu_ciou(
    boxes1: Tensor, boxes2: Tensor, trans: bool = True, is_cross: bool = False, mode: int = 0
) -> Tensor:
    deprecated("function.npu_ciou", "torch_npu.npu_ciou")
    return cast(Tensor, torch.ops.npu.npu_ciou(boxes1, boxes2, trans, is_cross, mode, True))


def npu_batched_multiclass_nms(
    multi_bboxes: Tensor,
    multi_scores: Tensor,
    score_thr: float = 0.05,
    nms_thr: float = 0.45,
    max_num: int = 50,
    score_factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """[B, max_num, 5] corners and scores, and their classes, in float16 and padded with zeros.

    The last column of the [B, N, classes + 1] scores is the background.
    """
    scores = multi_scores[..., :-1]
    if score_factors is not None:
        scores = scores * score_factors.unsqueeze(-1)
    boxes = multi_bboxes.reshape(*scores.shape[:2], -1, 4)
    boxes, scores, classes, _ = torch.ops.npu.npu_batch_nms(
        boxes.half(), scores.half(), score_thr, nms_thr, max_num, max_num
    )
    return torch.cat([boxes, scores.unsqueeze(-1)], -1), classes


def npu_multiclass_nms(
    multi_bboxes: Tensor,
    multi_scores: Tensor,
    score_thr: float = 0.05,
    nms_thr: float = 0.45,
    max_num: int = 50,
    score_factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`npu_batched_multiclass_nms` for one image."""
    found, classes = npu_batched_multiclass_nms(
        multi_bboxes, multi_scores[None], score_thr, nms_thr, max_num, score_factors
    )
    return found[0], classes[0]


def npu_single_level_responsible_flags(
    featmap_size: Sequence[int], gt_bboxes: Tensor, stride: Sequence[int], num_base_anchors: int
) -> Tensor:
    flags = torch.ops.npu.npu_anchor_response_flags
    return cast(Tensor, flags(gt_bboxes.float(), featmap_size, stride, num_base_anchors))


def _partners(name: str, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    fits = len(first) == len(second) and first.size(-1) == second.size(-1) == 4
    require(fits, name, "both tensors must be [N, 4]", (list(first.shape), list(second.shape)))
    return first.float(), second.float()


def _statistics(means: Numbers, stds: Numbers) -> list[float]:
    return [*([0.0] * 4 if means is None else means), *([1.0] * 4 if stds is None else stds)]


def npu_bbox_coder_encode_yolo(bboxes: Tensor, gt_bboxes: Tensor, stride: Tensor) -> Tensor:
    pair = _partners("npu_bbox_coder_encode_yolo", bboxes, gt_bboxes)
    return cast(Tensor, torch.ops.npu.npu_yolo_boxes_encode(*pair, stride.int()))


def npu_bbox_coder_encode_xyxy2xywh(
    bboxes: Tensor,
    gt_bboxes: Tensor,
    means: Numbers = None,
    stds: Numbers = None,
    is_normalized: bool = False,
    normalized_scale: float = 10000.0,
) -> Tensor:
    pair = _partners("npu_bbox_coder_encode_xyxy2xywh", bboxes, gt_bboxes)
    scaled = [each * normalized_scale if is_normalized else each for each in pair]
    return cast(Tensor, torch.ops.npu.npu_bounding_box_encode(*scaled, *_statistics(means, stds)))


def npu_bbox_coder_decode_xywh2xyxy(
    bboxes: Tensor,
    pred_bboxes: Tensor,
    means: Numbers = None,
    stds: Numbers = None,
    max_shape: Sequence[int] | None = None,
    wh_ratio_clip: float = 0.016,
) -> Tensor:
    pair = _partners("npu_bbox_coder_decode_xywh2xyxy", bboxes, pred_bboxes)
    image = [9999, 9999] if max_shape is None else max_shape[:2]
    decode = torch.ops.npu.npu_bounding_box_decode
    return cast(Tensor, decode(*pair, *_statistics(means, stds), image, wh_ratio_clip))
