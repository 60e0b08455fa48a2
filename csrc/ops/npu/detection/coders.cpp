// Boxes as offsets from anchors, composed from ATen in float32. A box's numbers lie along axis 1.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <array>
#include <cmath>

#include "ops/framework/tensors.h"
#include "ops/npu/detection/boxes.h"
#include "ops/npu/detection/operators.h"

namespace foothill::ops::detection {
namespace {

// Each of the two holds x and y. If the corners name whole pixels, a side is `extra` = 1 longer.
struct Centred {
  Centred(const Tensor& boxes, double extra) {
    const Tensor low = boxes.narrow(1, 0, 2).to(at::kFloat);
    const Tensor high = boxes.narrow(1, 2, 2).to(at::kFloat);
    centre = (low + high) / 2;
    size = high - low + extra;
  }

  Tensor centre, size;
};

Tensor offsets_between(const Tensor& anchors, const Tensor& boxes, double extra) {
  const Centred from(anchors, extra), to(boxes, extra);
  return at::cat({(to.centre - from.centre) / from.size, (to.size / from.size).log()}, 1);
}

Tensor moved_by(const Tensor& anchors, const Tensor& shift, const Tensor& growth, double extra) {
  const Centred from(anchors, extra);
  const Tensor centre = from.centre + shift * from.size;
  const Tensor reach = (from.size * growth.exp() - extra) / 2;
  return at::cat({centre - reach, centre + reach}, 1);
}

Tensor row_of(const Call& call, const std::array<double, 4>& values) {
  Tensor row = call.empty({4}, at::kFloat);
  if (call.is_meta()) return row;
  for (size_t i = 0; i < values.size(); ++i) {
    row.mutable_data_ptr<float>()[i] = static_cast<float>(values[i]);
  }
  return row;
}

void check_partners(const Call& call, const Argument& anchors, const Argument& others) {
  check_boxes(call, anchors, 2, 1, 4);
  call.check_shape(others, anchors.sym_sizes());
}

// Returns the weights as [5, 1].
Tensor check_rotated(const Call& call, const Argument& anchors, const Argument& others,
                     const Argument& weight) {
  check_boxes(call, anchors, 3, 1, 5);
  call.check_shape(others, anchors.sym_sizes());
  call.check_shape(weight, {5});
  return weight.to(call.device(), at::kFloat).unsqueeze(1);
}

Tensor tangents(const Tensor& boxes) {
  return boxes.narrow(1, 4, 1).to(at::kFloat).deg2rad().tan();
}

}  // namespace

Tensor bounding_box_encode(const Call& call, const args::BoundingBoxEncode& a) {
  check_partners(call, a.anchor_box, a.ground_truth_box);
  const Tensor offsets = offsets_between(a.anchor_box, a.ground_truth_box, 1) -
                         row_of(call, {a.means0, a.means1, a.means2, a.means3});
  const Tensor stds = row_of(call, {a.stds0, a.stds1, a.stds2, a.stds3});
  return rounded_like((offsets.to(at::kHalf) / stds).to(at::kHalf), a.anchor_box);
}

Tensor bounding_box_decode(const Call& call, const args::BoundingBoxDecode& a) {
  check_partners(call, a.rois, a.deltas);
  call.check(a.max_shape.size() == 2 && a.max_shape[0] > 0 && a.max_shape[1] > 0, kOpsParam,
             "max_shape must be a positive height and width, but got ",
             at::IntArrayRef(a.max_shape));
  call.check(a.wh_ratio_clip >= 0, kOpsValue, "wh_ratio_clip must not be negative, but got ",
             a.wh_ratio_clip);
  const Tensor offsets =
      a.deltas.to(at::kFloat) * row_of(call, {a.stds0, a.stds1, a.stds2, a.stds3}) +
      row_of(call, {a.means0, a.means1, a.means2, a.means3});
  const double most = std::abs(std::log(a.wh_ratio_clip));
  const Tensor boxes =
      moved_by(a.rois, offsets.narrow(1, 0, 2), offsets.narrow(1, 2, 2).clamp(-most, most), 1);
  const auto right = static_cast<double>(a.max_shape[1] - 1);
  const auto bottom = static_cast<double>(a.max_shape[0] - 1);
  return rounded_like(boxes.clamp_min(0).minimum(row_of(call, {right, bottom, right, bottom})),
                      a.rois);
}

Tensor rotated_box_encode(const Call& call, const args::RotatedBoxEncode& a) {
  const Tensor weight = check_rotated(call, a.self, a.gt_bboxes, a.weight);
  const Tensor turn = tangents(a.gt_bboxes) - tangents(a.self);
  return rounded_like(at::cat({offsets_between(a.self, a.gt_bboxes, 0), turn}, 1) * weight, a.self);
}

Tensor rotated_box_decode(const Call& call, const args::RotatedBoxDecode& a) {
  const Tensor weight = check_rotated(call, a.self, a.deltas, a.weight);
  const auto offsets = (a.deltas.to(at::kFloat) / weight).split(2, 1);
  const Tensor angle = (tangents(a.self) + offsets[2]).atan().rad2deg();
  return rounded_like(at::cat({moved_by(a.self, offsets[0], offsets[1], 0), angle}, 1), a.self);
}

Tensor yolo_boxes_encode(const Call& call, const args::YoloBoxesEncode& a) {
  check_partners(call, a.self, a.gt_bboxes);
  call.check_shape(a.stride, {a.self.sym_size(0)});
  constexpr double kLeast = 1e-6;
  const Centred from(a.self, 0), to(a.gt_bboxes, 0);
  const Tensor shift = (to.centre - from.centre) / a.stride.unsqueeze(1) + 0.5;
  const Tensor growth = (to.size / from.size).clamp_min(kLeast).log();
  return rounded_like(at::cat({shift.clamp(kLeast, 1 - kLeast), growth}, 1), a.gt_bboxes);
}

}  // namespace foothill::ops::detection
