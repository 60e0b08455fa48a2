# The manual gives many of these a sentence and one example. Each is the field's usual algorithm, as
# its doc states it, and gives that example's figures.

# Overlap.

- schema: npu_iou(Tensor bboxes, Tensor gtboxes, int mode=0) -> Tensor
  doc: >-
    The [M, N] overlaps of [N, 4] and [M, 4] corners: intersection over union, or in mode 1 over the
    area of gtboxes. Each box's sides are 0.01 longer, and on the 950 so are the intersection's. Other
    chips round the boxes and the result to float16.
  <<: &iou
    source: IouKernelNpu.cpp, IouKernelNpuOpApi.cpp
    evidence: source
    dtypes: {bboxes: [floats, float64, int32, int64], gtboxes: [floats, float64, int32, int64]}
    choices: {mode: [0, 1]}
    function: iou
    arguments: Iou
    sample: positive(3, 4).cumsum(1), positive(2, 4).cumsum(1)
  generations: [aclop, aclnn]

- schema: npu_ptiou(Tensor bboxes, Tensor gtboxes, int mode=0) -> Tensor
  doc: Another name for npu_iou.
  <<: *iou
  generations: [aclop]

- schema: >-
    npu_giou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=False, int mode=0) -> Tensor
  doc: >-
    The [N, 1] generalised IoU of two [4, N] sets of centres and sizes: IoU less the share of the
    enclosing box that neither covers.
  <<: &scores
    evidence: source
    generations: [aclop]
    choices: {mode: [0, 1]}
    arguments: Score
  source: GiouKernelNpu.cpp
  dtypes: &forward_dtypes {self: floats, gtboxes: floats}
  rename: {self: bboxes}
  limits: &one_mode
    trans: {value: true, code: param}
    is_cross: {value: false, code: param}
    mode: {value: 0, code: param}
  backward: {"self, gtboxes": "npu_giou_backward(grad, self, gtboxes, trans, is_cross, mode)"}
  sample: positive(4, 3), positive(4, 3), True

- schema: >-
    npu_giou_backward(Tensor grad, Tensor bboxes, Tensor gtboxes, bool trans=False,
    bool is_cross=False, int mode=0) -> (Tensor, Tensor)
  doc: The gradients of npu_giou.
  <<: *scores
  source: GiouKernelNpu.cpp
  dtypes: &backward_dtypes {grad: floats, bboxes: floats, gtboxes: floats}
  limits: *one_mode
  sample: f(3, 1), positive(4, 3), positive(4, 3), True

- schema: >-
    npu_diou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=False, int mode=0) -> Tensor
  doc: >-
    Distance IoU: IoU less the squared ratio of the centres' distance to the enclosing box's
    diagonal. Boxes are [4, N] corners, or centres and sizes with trans. The result is [1, N], or
    [M, N] for every pair with is_cross. Mode 1 divides the intersection by the area of gtboxes.
  <<: *scores
  source: DiouKernelNpu.cpp
  dtypes: *forward_dtypes
  rename: {self: bboxes}
  backward: {"self, gtboxes": "npu_diou_backward(grad, self, gtboxes, trans, is_cross, mode)"}
  sample: positive(4, 3), positive(4, 3), True

- schema: >-
    npu_diou_backward(Tensor grad, Tensor bboxes, Tensor gtboxes, bool trans=False,
    bool is_cross=False, int mode=0) -> (Tensor, Tensor)
  doc: The gradients of npu_diou.
  <<: *scores
  source: "manual: npu_diou"
  evidence: manual
  dtypes: *backward_dtypes
  limits: *one_mode
  sample: f(1, 3), positive(4, 3), positive(4, 3), True

- schema: >-
    npu_ciou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=True, int mode=0,
    bool atan_sub_flag=False) -> Tensor
  doc: >-
    Complete IoU: npu_diou less alpha * v, where v = (2 / pi * (atan(w2 / h2) - atan(w1 / h1)))^2 and
    alpha = v / (1 - IoU + v). The gradient takes alpha as a constant.
  source: CiouKernelNpu.cpp, CiouKernelNpuOpApi.cpp
  evidence: source
  composite: true
  arguments: Score
  rename: {self: bboxes}
  tuning_only: [atan_sub_flag]
  sample: positive(4, 3), positive(4, 3), True, False

- schema: >-
    _npu_ciou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=True, int mode=0,
    bool atan_sub_flag=False) -> (Tensor, Tensor)
  doc: npu_ciou, and the difference of its two arc tangents.
  <<: *scores
  source: CiouKernelNpu.cpp, CiouKernelNpuOpApi.cpp
  generations: [aclop, aclnn]
  function: ciou_with_angles
  dtypes: *forward_dtypes
  rename: {self: bboxes}
  tuning_only: [atan_sub_flag]
  limits:
    self: &whole_tiles
      size: {dims: [1], multiple_of: 1024}
      <<: &ciou_on_950 {chips: [950], evidence: manual, source: "manual: npu_ciou"}
    gtboxes: *whole_tiles
    is_cross: {value: false, <<: *ciou_on_950}
  backward:
    self, gtboxes: npu_ciou_backward(grad, self, gtboxes, None, trans, is_cross, mode)
  sample: {call: "positive(4, 3), positive(4, 3), True, False", differentiable: false}

- schema: >-
    npu_ciou_backward(Tensor grad, Tensor bboxes, Tensor gtboxes, Tensor? atan_sub, bool trans=False,
    bool is_cross=True, int mode=0) -> (Tensor, Tensor)
  doc: The gradients of npu_ciou.
  <<: *scores
  source: "manual: npu_ciou"
  evidence: manual
  dtypes: *backward_dtypes
  tuning_only: [atan_sub]
  limits: *one_mode
  sample: f(1, 3), positive(4, 3), positive(4, 3), None, True, False

- schema: npu_rotated_overlaps(Tensor self, Tensor query_boxes, bool trans=False) -> Tensor
  doc: >-
    The [B, N, K] areas that [B, N, 5] and [B, K, 5] rotated boxes share. A box is a centre, a size and
    an angle in degrees from x towards y. With trans it is two corners and that angle.
  <<: &rotated
    evidence: source
    generations: [aclop]
    dtypes: {self: floats, query_boxes: floats}
    arguments: RotatedIou
    sample: positive(2, 3, 5), positive(2, 4, 5)
  source: RotatedOverlapsKernelNpu.cpp

- schema: >-
    npu_rotated_iou(Tensor self, Tensor query_boxes, bool trans=False, int mode=0, bool is_cross=True,
    float v_threshold=0.0, float e_threshold=0.0) -> Tensor
  doc: >-
    npu_rotated_overlaps over the union, or in mode 1 over the area of self. Where is_cross=False puts
    its N values in the [B, N, K] result is unpublished.
  <<: *rotated
  source: RotatedIouKernelNpu.cpp
  choices: {mode: [0, 1]}
  unimplemented: [is_cross]
  tuning_only: [v_threshold, e_threshold]
  limits:
    query_boxes: {size: {dims: [1], max: 1600}, evidence: manual, source: "manual: npu_rotated_iou"}

# Non-maximum suppression. Of equal scores, the earlier box wins.

- schema: >-
    npu_nms_v4(Tensor self, Tensor scores, Scalar max_output_size, Tensor iou_threshold,
    Tensor scores_threshold, bool pad_to_max_output_size=False) -> (Tensor, Tensor)
  doc: >-
    The int32 indices of the [N, 4] boxes that score above scores_threshold and overlap no better kept
    box by more than iou_threshold, best first, and their number. Zeros always pad the indices to
    max_output_size.
  <<: &aclop {evidence: source, generations: [aclop]}
  source: NmsV4KernelNpu.cpp
  dtypes: {self: floats, scores: floats, iou_threshold: floats, scores_threshold: floats}
  on_cpu: [iou_threshold, scores_threshold]
  tuning_only: [pad_to_max_output_size]
  sample: f(6, 4), positive(6), 3, tensor(0.3, float32), tensor(0.6, float32)

- schema: npu_nms_with_mask(Tensor input, Scalar iou_threshold) -> (Tensor, Tensor, Tensor)
  doc: >-
    Suppression of [N, 5] or [N, 8] rows of corners and a score, which must come best first. Gives the
    first five columns, each row's index, and a uint8 mask of the rows that are kept.
  <<: *aclop
  source: NmsWithMaskKernelNpu.cpp
  dtypes: {input: floats}
  sample: f(6, 8), 0.3

- schema: >-
    npu_batch_nms(Tensor self, Tensor scores, float score_threshold, float iou_threshold,
    int max_size_per_class, int max_total_size, bool change_coordinate_frame=False,
    bool transpose_box=False) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Suppression within each class, of [B, N, 1 or C, 4] boxes with [B, N, C] scores. Gives each image's
    best boxes, scores and classes, padded with zeros, and their number. The frame of
    change_coordinate_frame and the axes of transpose_box are unpublished.
  source: "manual: npu_batch_nms"
  evidence: inferred
  chips: [910A, 310P]
  generations: [aclop]
  dtypes: {self: floats, scores: floats}
  unimplemented: [change_coordinate_frame, transpose_box]
  limits: {self: {empty: false, code: param, evidence: source, source: BatchNMSKernelNpu.cpp}}
  sample: {call: "h(2, 5, 1, 4), h(2, 5, 3), 0.1, 0.3, 2, 4", chip: 310P}

- schema: >-
    npu_nms_rotated(Tensor self, Tensor scores, float iou_threshold, float scores_threshold=0,
    int max_output_size=-1, int mode=0) -> (Tensor, Tensor)
  doc: >-
    The int32 indices of the [N, 5] rotated boxes that survive suppression, and their number. A box is
    a centre, a size and an angle in degrees from x towards y, or in mode 1 two corners and an angle
    the other way. On meta tensors every box survives.
  <<: *aclop
  source: NmsRotatedKernelNpu.cpp
  dtypes: {self: floats, scores: floats}
  choices: {mode: [0, 1]}
  stateful: true
  sample: positive(6, 5), positive(6), 0.99

# Boxes as offsets from anchors.

- schema: >-
    npu_bounding_box_encode(Tensor anchor_box, Tensor ground_truth_box, float means0, float means1,
    float means2, float means3, float stds0, float stds1, float stds2, float stds3) -> Tensor
  doc: >-
    Faster R-CNN's (dx, dy, log dw, log dh) between [N, 4] corners, less means and over stds. A side
    is x2 - x1 + 1. As in the manual's example, float32 results have only float16's precision.
  <<: *aclop
  source: BoundingBoxEncodeKernelNpu.cpp
  dtypes: {anchor_box: floats, ground_truth_box: floats}
  sample: positive(3, 4).cumsum(1), positive(3, 4).cumsum(1), 0, 0, 0, 0, 0.1, 0.1, 0.2, 0.2

- schema: >-
    npu_bounding_box_decode(Tensor rois, Tensor deltas, float means0, float means1, float means2,
    float means3, float stds0, float stds1, float stds2, float stds3, int[1] max_shape,
    float wh_ratio_clip) -> Tensor
  doc: >-
    The inverse of npu_bounding_box_encode. A side changes by at most the factor wh_ratio_clip, and the
    corners stay in an image of max_shape, which is (height, width).
  <<: *aclop
  source: BoundingBoxDecodeKernelNpu.cpp
  dtypes: {rois: floats, deltas: floats}
  sample: positive(3, 4).cumsum(1), f(3, 4), 0, 0, 0, 0, 0.1, 0.1, 0.2, 0.2, [9, 9], 0.016

- schema: npu_rotated_box_encode(Tensor self, Tensor gt_bboxes, Tensor weight) -> Tensor
  doc: >-
    weight times (dx, dy, log dw, log dh, difference of the angles' tangents), between [B, 5, N] boxes
    of two corners and an angle in degrees.
  <<: *aclop
  source: RotatedBoxEncodeKernelNpu.cpp
  dtypes: {self: floats, gt_bboxes: floats, weight: &weights [floats, float64, int32, int64]}
  on_cpu: [weight]
  sample: positive(2, 5, 3).cumsum(1), positive(2, 5, 3).cumsum(1), positive(5)

- schema: npu_rotated_box_decode(Tensor self, Tensor deltas, Tensor weight) -> Tensor
  doc: The inverse of npu_rotated_box_encode.
  <<: *aclop
  source: RotatedBoxDecodeKernelNpu.cpp
  dtypes: {self: floats, deltas: floats, weight: *weights}
  on_cpu: [weight]
  sample: positive(2, 5, 3).cumsum(1), f(2, 5, 3), positive(5)

- schema: >-
    npu_yolo_boxes_encode(Tensor self, Tensor gt_bboxes, Tensor stride, bool performance_mode=False)
    -> Tensor
  doc: >-
    YOLO's targets for [N, 4] corners: the centres' distance over stride, plus 0.5, and the logarithms
    of the sides' ratios. The former stay 1e-6 inside (0, 1), and the ratios are at least 1e-6.
  <<: *aclop
  source: YoloBoxesEncodeKernelNpu.cpp
  dtypes: {self: floats, gt_bboxes: floats, stride: &indices [int32, int16, int8, uint8, int64]}
  tuning_only: [performance_mode]
  limits:
    self: {size: {dims: [0], max: 20480}, code: param}
    stride: &narrow {dtype: [int32, int16, int8, uint8], code: type}
  sample: positive(3, 4).cumsum(1), positive(3, 4).cumsum(1), integers(2, 9, 3, dtype=int32)

# Anchors.

- schema: >-
    npu_anchor_response_flags(Tensor self, int[2] featmap_size, int[2] stride, int num_base_anchors)
    -> Tensor
  doc: >-
    A uint8 flag for each anchor of each cell of a (height, width) grid: 1 in the cell nearest to the
    centre of any of the [N, 4] boxes. stride is (x, y).
  <<: *aclop
  source: AnchorResponseFlagsKernelNpu.cpp
  dtypes: {self: floats}
  limits: {self: {dtype: [float32, float16], code: type}}
  sample: positive(3, 4).cumsum(1), [3, 4], [1, 2], 2

- schema: >-
    npu_grid_assign_positive(Tensor self, Tensor overlaps, Tensor box_responsible_flags,
    Tensor max_overlaps, Tensor argmax_overlaps, Tensor gt_max_overlaps, Tensor gt_argmax_overlaps,
    int num_gts, float pos_iou_thr, float min_pos_iou, bool gt_max_assign_all) -> Tensor
  doc: >-
    YOLO's assignment of [K, N] overlaps. A responsible box whose best overlap exceeds pos_iou_thr gets
    that truth's index plus 1. Then each of the first num_gts truths whose best overlap exceeds
    min_pos_iou takes that box, or all that tie, if responsible. Other boxes keep self.
  <<: *aclop
  source: GridAssignPositiveKernelNpu.cpp
  dtypes:
    self: floats
    overlaps: floats
    box_responsible_flags: [uint8, bool]
    max_overlaps: floats
    argmax_overlaps: *indices
    gt_max_overlaps: floats
    gt_argmax_overlaps: *indices
  limits: {argmax_overlaps: *narrow, gt_argmax_overlaps: *narrow}
  sample: >-
    f(4), f(2, 4), codes(4, dtype=uint8), f(4), integers(0, 2, 4, dtype=int32), f(2),
    integers(0, 4, 2, dtype=int32), 2, 0.5, 0.0, False
