// Which of YOLO's anchors answer for which true box.
#include <algorithm>
#include <cmath>

#include "ops/framework/float32_array.h"
#include "ops/framework/indices.h"
#include "ops/npu/detection/boxes.h"
#include "ops/npu/detection/operators.h"

namespace foothill::ops::detection {
namespace {

// NaN lands in the first cell.
int64_t cell_of(float low, float high, int64_t stride, int64_t cells) {
  const double cell = std::floor((low + high) / 2 / static_cast<float>(stride));
  return static_cast<int64_t>(std::fmin(std::fmax(cell, 0), static_cast<double>(cells - 1)));
}

}  // namespace

Tensor anchor_response_flags(const Call& call, const args::AnchorResponseFlags& a) {
  check_boxes(call, a.self, 2, 1, 4);
  for (const auto& pair : {a.featmap_size, a.stride}) {
    call.check(pair.size() == 2 && pair[0] > 0 && pair[1] > 0, kOpsParam, pair.name,
               " must be two positive numbers, but got ", at::IntArrayRef(pair));
  }
  call.check(a.num_base_anchors >= 0, kOpsValue, "num_base_anchors must not be negative, but got ",
             a.num_base_anchors);
  const int64_t height = a.featmap_size[0], width = a.featmap_size[1];
  const Tensor flags = call.empty({height, width, a.num_base_anchors}, at::kByte).zero_();
  if (call.is_meta() || flags.numel() == 0) return flags.flatten();

  const Float32Array boxes(a.self);
  for (int64_t i = 0; i < a.self.size(0); ++i) {
    const float* box = boxes.data() + i * 4;
    const int64_t cell = cell_of(box[1], box[3], a.stride[1], height) * width +
                         cell_of(box[0], box[2], a.stride[0], width);
    std::fill_n(flags.mutable_data_ptr<uint8_t>() + cell * a.num_base_anchors, a.num_base_anchors,
                1);
  }
  return flags.flatten();
}

Tensor grid_assign_positive(const Call& call, const args::GridAssignPositive& a) {
  call.check(a.overlaps.dim() == 2, kOpsParam, "overlaps must be [truths, boxes], but got shape ",
             a.overlaps.sym_sizes());
  for (const Argument& each :
       {a.self, a.box_responsible_flags, a.max_overlaps, a.argmax_overlaps}) {
    call.check_shape(each, {a.overlaps.sym_size(1)});
  }
  for (const Argument& each : {a.gt_max_overlaps, a.gt_argmax_overlaps}) {
    call.check_shape(each, {a.overlaps.sym_size(0)});
  }
  call.check(a.num_gts >= 0, kOpsValue, "num_gts must not be negative, but got ", a.num_gts);
  if (call.is_meta()) return call.empty_like(a.self);

  // The truths past num_gts are padding.
  const int64_t truths = std::min(a.num_gts, a.overlaps.size(0));
  const int64_t boxes = a.overlaps.size(1);
  const Tensor responsible = a.box_responsible_flags.ne(0);
  const Tensor result =
      a.argmax_overlaps.to(at::kFloat)
          .add(1)
          .where(responsible.logical_and(a.max_overlaps.to(at::kFloat).gt(a.pos_iou_thr)),
                 a.self.to(at::kFloat))
          .contiguous();
  if (boxes == 0) return rounded_like(result, a.self);
  const Indices best_boxes = read_indices(
      call, {a.gt_argmax_overlaps.name, a.gt_argmax_overlaps.narrow(0, 0, truths).to(at::kLong)}, 0,
      boxes - 1);
  const Float32Array overlaps(a.overlaps), best(a.gt_max_overlaps);
  const auto is_responsible = responsible.accessor<const bool, 1>();
  float* out = result.mutable_data_ptr<float>();
  for (int64_t truth = 0; truth < truths; ++truth) {
    const float most = best.data()[truth];
    if (!(most > static_cast<float>(a.min_pos_iou))) continue;
    for (int64_t box = 0; box < boxes; ++box) {
      const bool is_best = a.gt_max_assign_all ? overlaps.data()[truth * boxes + box] == most
                                               : box == best_boxes[truth];
      if (is_best && is_responsible[box]) out[box] = static_cast<float>(truth + 1);
    }
  }
  return rounded_like(result, a.self);
}

}  // namespace foothill::ops::detection
