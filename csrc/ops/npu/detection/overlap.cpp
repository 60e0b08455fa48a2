// Intersection over union of upright boxes, and the losses that add a penalty to it.
#include <ATen/TensorOperators.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>

#include <array>
#include <numbers>

#include "ops/framework/boxed.h"
#include "ops/framework/float32_array.h"
#include "ops/npu/detection/boxes.h"
#include "ops/npu/detection/dual.h"
#include "ops/npu/detection/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::detection {
namespace {

constexpr double kTiny = 1e-9;  // Keeps empty boxes from dividing by zero.

enum class Penalty { kEnclosure, kDistance, kDistanceAndShape };

template <class Number>
struct Box {
  Number x1, y1, x2, y2;

  Number width() const { return x2 - x1; }
  Number height() const { return y2 - y1; }
  Number area() const { return width() * height(); }
  Number angle() const { return arc_tangent(width() / (height() + kTiny)); }
};

template <class Number>
Box<Number> box_of(const Number* n, bool is_centred) {
  if (!is_centred) return {n[0], n[1], n[2], n[3]};
  return {n[0] - n[2] / 2, n[1] - n[3] / 2, n[0] + n[2] / 2, n[1] + n[3] / 2};
}

template <class Number>
Number squared(const Number& x) {
  return x * x;
}

template <class Number>
Number score(const std::array<Number, 8>& numbers, const args::Score& a, Penalty penalty) {
  const Box<Number> p = box_of(numbers.data(), a.trans);
  const Box<Number> q = box_of(numbers.data() + 4, a.trans);
  const Box<Number> inner{larger(p.x1, q.x1), larger(p.y1, q.y1), smaller(p.x2, q.x2),
                          smaller(p.y2, q.y2)};
  const Box<Number> outer{smaller(p.x1, q.x1), smaller(p.y1, q.y1), larger(p.x2, q.x2),
                          larger(p.y2, q.y2)};
  const Number shared = larger(inner.width(), Number(0)) * larger(inner.height(), Number(0));
  const Number either = p.area() + q.area() - shared;
  const Number overlap = shared / ((a.mode == 0 ? either : q.area()) + kTiny);
  if (penalty == Penalty::kEnclosure) {
    return overlap - (outer.area() - either) / (outer.area() + kTiny);
  }
  const Number distance =
      (squared(q.x1 + q.x2 - p.x1 - p.x2) + squared(q.y1 + q.y2 - p.y1 - p.y2)) / 4;
  const Number near =
      overlap - distance / (squared(outer.width()) + squared(outer.height()) + kTiny);
  if (penalty == Penalty::kDistance) return near;
  const Number shape = squared((q.angle() - p.angle()) * (2 / std::numbers::pi));
  return near - shape * (value_of(shape) / (1 + kTiny - value_of(overlap) + value_of(shape)));
}

// [1, N], or [M, N] for every pair.
std::array<c10::SymInt, 2> check_pairs(const Call& call, const args::Score& a) {
  check_boxes(call, a.bboxes, 2, 0, 4);
  check_boxes(call, a.gtboxes, 2, 0, 4);
  if (!a.is_cross) call.check_shape(a.gtboxes, a.bboxes.sym_sizes());
  return {a.is_cross ? a.gtboxes.sym_size(1) : 1, a.bboxes.sym_size(1)};
}

at::ScalarType score_dtype(const args::Score& a) {
  return a.gtboxes.scalar_type() == at::kHalf ? at::kHalf : a.bboxes.scalar_type();
}

// Calls visit(place in the result, index in bboxes, index in gtboxes, the pair's numbers).
template <class Number, class Visit>
void for_each_pair(const args::Score& a, const Visit& visit) {
  const Float32Array boxes(a.bboxes), truths(a.gtboxes);
  const int64_t n = a.bboxes.size(1), m = a.gtboxes.size(1);
  for (int64_t place = 0; place < (a.is_cross ? m * n : n); ++place) {
    const int64_t box = place % n;
    const int64_t truth = a.is_cross ? place / n : box;
    std::array<Number, 8> numbers{};
    for (int64_t i = 0; i < 4; ++i) {
      numbers[i] = boxes.data()[i * n + box];
      numbers[4 + i] = truths.data()[i * m + truth];
    }
    visit(place, box, truth, numbers);
  }
}

template <class Measure>
Tensor of_pairs(const Call& call, const args::Score& a, const Measure& measure) {
  Tensor result = call.empty(check_pairs(call, a), at::kFloat);
  if (call.is_meta()) return result;
  float* out = result.mutable_data_ptr<float>();
  for_each_pair<double>(a, [&](int64_t place, int64_t, int64_t, const auto& numbers) {
    out[place] = static_cast<float>(measure(numbers));
  });
  return result;
}

Tensor scores_of(const Call& call, const args::Score& a, Penalty penalty) {
  return of_pairs(call, a, [&](const auto& numbers) { return score(numbers, a, penalty); })
      .to(score_dtype(a));
}

TwoTensors score_gradients(const Call& call, const args::Score& a, Penalty penalty) {
  const auto [rows, columns] = check_pairs(call, a);
  const bool is_transposed = penalty == Penalty::kEnclosure && a.grad.dim() == 2;
  if (a.is_cross) {
    call.check_shape(a.grad, {is_transposed ? columns : rows, is_transposed ? rows : columns});
  }
  call.check(a.grad.sym_numel() == rows * columns, kOpsParam, "grad must hold ", rows * columns,
             " values, but got shape ", a.grad.sym_sizes());
  const Tensor of_boxes = call.empty(a.bboxes.sym_sizes(), at::kFloat).zero_();
  const Tensor of_truths = call.empty(a.gtboxes.sym_sizes(), at::kFloat).zero_();
  if (!call.is_meta()) {
    const Float32Array grad(is_transposed ? a.grad.t() : Tensor(a.grad));
    auto boxes = of_boxes.accessor<float, 2>();
    auto truths = of_truths.accessor<float, 2>();
    for_each_pair<Dual>(a, [&](int64_t place, int64_t box, int64_t truth, auto& numbers) {
      for (size_t i = 0; i < numbers.size(); ++i) numbers[i].slopes[i] = 1;
      const Dual weighted = score(numbers, a, penalty) * grad.data()[place];
      for (int64_t i = 0; i < 4; ++i) {
        boxes[i][box] += static_cast<float>(weighted.slopes[i]);
        truths[i][truth] += static_cast<float>(weighted.slopes[4 + i]);
      }
    });
  }
  return {of_boxes.to(score_dtype(a)), of_truths.to(score_dtype(a))};
}

}  // namespace

Tensor iou(const Call& call, const args::Iou& a) {
  check_boxes(call, a.bboxes, 2, 1, 4);
  check_boxes(call, a.gtboxes, 2, 1, 4);
  constexpr double kMargin = 0.01;
  const bool is_aclop = runtime::supports(chips::kAclopKernels);
  const auto rounded = [&](const Tensor& x) {
    return (is_aclop ? x.to(at::kHalf) : x).to(at::kFloat);
  };
  const auto area = [](const Tensor& sides) { return sides.select(2, 0) * sides.select(2, 1); };
  const auto boxes = rounded(a.bboxes).unsqueeze(0).split(2, 2);
  const auto truths = rounded(a.gtboxes).unsqueeze(1).split(2, 2);
  const Tensor sides = at::minimum(boxes[1], truths[1]) - at::maximum(boxes[0], truths[0]);
  const Tensor shared = area((is_aclop ? sides : sides + kMargin).clamp_min(0));
  Tensor whole = area(truths[1] - truths[0] + kMargin);
  if (a.mode == 0) whole = whole + area(boxes[1] - boxes[0] + kMargin) - shared;
  return rounded_like(rounded(shared / whole), a.bboxes);
}

Tensor giou(const Call& call, const args::Score& a) {
  return scores_of(call, a, Penalty::kEnclosure).t().clone(at::MemoryFormat::Contiguous);
}

TwoTensors giou_backward(const Call& call, const args::Score& a) {
  return score_gradients(call, a, Penalty::kEnclosure);
}

Tensor diou(const Call& call, const args::Score& a) {
  return scores_of(call, a, Penalty::kDistance);
}

TwoTensors diou_backward(const Call& call, const args::Score& a) {
  return score_gradients(call, a, Penalty::kDistance);
}

Tensor ciou(const Call& /*call*/, const args::Score& a) {
  return call_operator("npu::_npu_ciou",
                       {Tensor(a.bboxes), Tensor(a.gtboxes), a.trans, a.is_cross, a.mode})[0]
      .toTensor();
}

TwoTensors ciou_with_angles(const Call& call, const args::Score& a) {
  const Tensor angles = of_pairs(call, a, [&](const auto& numbers) {
    return box_of(numbers.data() + 4, a.trans).angle() - box_of(numbers.data(), a.trans).angle();
  });
  return {scores_of(call, a, Penalty::kDistanceAndShape),
          runtime::supports(chips::kAclopKernels) ? angles : angles.to(score_dtype(a))};
}

TwoTensors ciou_backward(const Call& call, const args::Score& a) {
  return score_gradients(call, a, Penalty::kDistanceAndShape);
}

}  // namespace foothill::ops::detection
