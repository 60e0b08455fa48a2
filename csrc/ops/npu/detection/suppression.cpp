// Greedy non-maximum suppression.
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <vector>

#include "ops/framework/float32_array.h"
#include "ops/framework/indices.h"
#include "ops/npu/detection/boxes.h"
#include "ops/npu/detection/operators.h"

namespace foothill::ops::detection {
namespace {

// Either diagonal's corners, in either order.
double upright_iou(const float* a, const float* b) {
  double shared = 1, area_a = 1, area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
    area_a *= a_high - a_low;
    area_b *= b_high - b_low;
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

// The boxes that score above the threshold, best first. That leaves out NaN.
Indices ranked(const float* scores, int64_t count, int64_t stride, double threshold) {
  Indices order;
  for (int64_t i = 0; i < count; ++i) {
    if (scores[i * stride] > static_cast<float>(threshold)) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i * stride]; });
  return order;
}

Indices survivors(const Indices& order, double threshold, int64_t most,
                  c10::function_ref<double(int64_t, int64_t)> overlap) {
  Indices kept;
  for (const int64_t box : order) {
    if (std::ssize(kept) == most) break;
    const auto hides = [&](int64_t better) {
      return static_cast<float>(overlap(box, better)) > static_cast<float>(threshold);
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(box);
  }
  return kept;
}

Indices upright_survivors(const Indices& order, const float* boxes, int64_t stride,
                          double threshold, int64_t most) {
  return survivors(order, threshold, most, [&](int64_t i, int64_t j) {
    return upright_iou(boxes + i * stride, boxes + j * stride);
  });
}

void write_indices(const Indices& indices, const Tensor& out) {
  std::ranges::transform(indices, out.mutable_data_ptr<int32_t>(),
                         [](int64_t index) { return static_cast<int32_t>(index); });
}

void check_count(const Call& call, const char* name, int64_t count) {
  call.check(count >= 0, kOpsValue, name, " must not be negative, but got ", count);
}

}  // namespace

TwoTensors nms_v4(const Call& call, const args::NmsV4& a) {
  check_boxes(call, a.self, 2, 1, 4);
  call.check_shape(a.scores, {a.self.sym_size(0)});
  for (const Argument& threshold : {a.iou_threshold, a.scores_threshold}) {
    call.check(threshold.sym_numel() == 1, kOpsParam, threshold.name,
               " must hold one value, but got shape ", threshold.sym_sizes());
  }
  const int64_t most = a.max_output_size.toInt();
  check_count(call, "max_output_size", most);
  const Tensor indices = call.empty({most}, at::kInt).zero_();
  const Tensor count = call.empty(at::IntArrayRef(), at::kInt);
  if (call.is_meta()) return {indices, count};

  const Float32Array boxes(a.self), scores(a.scores);
  const Indices order = ranked(scores.data(), a.self.size(0), 1, a.scores_threshold.item<double>());
  const Indices kept =
      upright_survivors(order, boxes.data(), 4, a.iou_threshold.item<double>(), most);
  write_indices(kept, indices);
  write_indices({std::ssize(kept)}, count);
  return {indices, count};
}

ThreeTensors nms_with_mask(const Call& call, const args::NmsWithMask& a) {
  call.check(a.input.dim() == 2 && (a.input.sym_size(1) == 5 || a.input.sym_size(1) == 8),
             kOpsParam, "input must be [N, 5] or [N, 8], but got shape ", a.input.sym_sizes());
  const Tensor rows = a.input.narrow(1, 0, 5).clone(at::MemoryFormat::Contiguous);
  const Tensor indices = call.empty({rows.sym_size(0)}, at::kInt);
  const Tensor mask = call.empty({rows.sym_size(0)}, at::kByte).zero_();
  if (call.is_meta()) return {rows, indices, mask};

  const Float32Array boxes(rows);
  Indices order(rows.size(0));
  std::iota(order.begin(), order.end(), 0);
  write_indices(order, indices);
  auto* is_kept = mask.mutable_data_ptr<uint8_t>();
  for (const int64_t row :
       upright_survivors(order, boxes.data(), 5, a.iou_threshold.toDouble(), -1)) {
    is_kept[row] = 1;
  }
  return {rows, indices, mask};
}

FourTensors batch_nms(const Call& call, const args::BatchNms& a) {
  check_boxes(call, a.self, 4, 3, 4);
  call.check(a.scores.dim() == 3, kOpsParam,
             "scores must be [batch, boxes, classes], but got shape ", a.scores.sym_sizes());
  const c10::SymInt batch = a.self.sym_size(0);
  call.check_shape(a.scores, {batch, a.self.sym_size(1),
                              (a.self.sym_size(2) == 1 ? a.scores : a.self).sym_size(2)});
  check_count(call, "max_size_per_class", a.max_size_per_class);
  check_count(call, "max_total_size", a.max_total_size);
  // A row is a box, its score and its class.
  const Tensor best = call.empty({batch, a.max_total_size, 6}, at::kFloat).zero_();
  const Tensor counts = call.empty({batch}, at::kInt).zero_();

  if (!call.is_meta() && a.scores.numel() != 0) {
    const Float32Array all_boxes(a.self), all_scores(a.scores);
    const int64_t count = a.self.size(1), variants = a.self.size(2), classes = a.scores.size(2);
    for (int64_t image = 0; image < a.self.size(0); ++image) {
      std::vector<std::array<float, 6>> found;
      for (int64_t label = 0; label < classes; ++label) {
        const float* boxes = all_boxes.data() + (image * count * variants + label % variants) * 4;
        const float* scores = all_scores.data() + image * count * classes + label;
        for (const int64_t i :
             upright_survivors(ranked(scores, count, classes, a.score_threshold), boxes,
                               variants * 4, a.iou_threshold, a.max_size_per_class)) {
          const float* box = boxes + i * variants * 4;
          found.push_back(
              {box[0], box[1], box[2], box[3], scores[i * classes], static_cast<float>(label)});
        }
      }
      std::ranges::stable_sort(found, std::greater(), [](const auto& row) { return row[4]; });
      found.resize(std::min(std::ssize(found), a.max_total_size));
      float* out = best.mutable_data_ptr<float>() + image * a.max_total_size * 6;
      for (const auto& row : found) out = std::ranges::copy(row, out).out;
      counts.mutable_data_ptr<int32_t>()[image] = static_cast<int32_t>(found.size());
    }
  }
  const auto result = [&](const Tensor& part) {
    return call.empty(part.sym_sizes(), a.self.scalar_type()).copy_(part);
  };
  return {result(best.narrow(2, 0, 4)), result(best.select(2, 4)), result(best.select(2, 5)),
          counts};
}

TwoTensors nms_rotated(const Call& call, const args::NmsRotated& a) {
  check_boxes(call, a.self, 2, 1, 5);
  call.check_shape(a.scores, {a.self.sym_size(0)});
  call.check(a.max_output_size >= -1, kOpsValue,
             "max_output_size must be a count, or -1 for no limit, but got ", a.max_output_size);
  const Tensor count = call.empty({1}, at::kInt);
  if (call.is_meta()) {
    const c10::SymInt all = a.self.sym_size(0);
    return {call.empty({a.max_output_size < 0 ? all : all.min(a.max_output_size)}, at::kInt),
            count};
  }

  const Float32Array values(a.self), scores(a.scores);
  std::vector<RotatedBox> boxes;
  for (int64_t i = 0; i < a.self.size(0); ++i) {
    const float* box = values.data() + i * 5;
    boxes.push_back(a.mode == 1 ? RotatedBox::from_corners(box, -box[4])
                                : RotatedBox(box[0], box[1], box[2], box[3], box[4]));
  }
  const Indices kept =
      survivors(ranked(scores.data(), a.self.size(0), 1, a.scores_threshold), a.iou_threshold,
                a.max_output_size, [&](int64_t i, int64_t j) { return boxes[i].iou(boxes[j]); });
  const Tensor indices = call.empty({std::ssize(kept)}, at::kInt);
  write_indices(kept, indices);
  write_indices({std::ssize(kept)}, count);
  return {indices, count};
}

}  // namespace foothill::ops::detection
