// The overlap of rotated boxes, by clipping one to each side of the other.
#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "ops/framework/float32_array.h"
#include "ops/npu/detection/boxes.h"
#include "ops/npu/detection/operators.h"

namespace foothill::ops::detection {
namespace {

using Point = std::array<double, 2>;
using Polygon = c10::SmallVector<Point, 8>;

// The part where sign * point[axis] <= bound.
Polygon clipped(const Polygon& polygon, int axis, double sign, double bound) {
  Polygon inside;
  for (size_t i = 0; i < polygon.size(); ++i) {
    const Point& from = polygon[i];
    const Point& to = polygon[(i + 1) % polygon.size()];
    const double start = bound - sign * from[axis];
    const double end = bound - sign * to[axis];
    if (start >= 0) inside.push_back(from);
    if (start * end >= 0) continue;
    const double share = start / (start - end);
    inside.push_back({std::lerp(from[0], to[0], share), std::lerp(from[1], to[1], share)});
  }
  return inside;
}

double area_of(const Polygon& polygon) {
  double twice = 0;
  for (size_t i = 0; i < polygon.size(); ++i) {
    const Point& next = polygon[(i + 1) % polygon.size()];
    twice += polygon[i][0] * next[1] - polygon[i][1] * next[0];
  }
  return std::abs(twice) / 2;
}

std::vector<RotatedBox> read_rotated(const Tensor& boxes, bool are_corners) {
  const Float32Array values(boxes);
  std::vector<RotatedBox> result;
  for (int64_t i = 0; i < boxes.numel(); i += 5) {
    const float* box = values.data() + i;
    result.push_back(are_corners ? RotatedBox::from_corners(box, box[4])
                                 : RotatedBox(box[0], box[1], box[2], box[3], box[4]));
  }
  return result;
}

using Measure = double (*)(const RotatedBox&, const RotatedBox&);

Tensor of_every_pair(const Call& call, const args::RotatedIou& a, Measure measure) {
  check_boxes(call, a.self, 3, 2, 5);
  check_boxes(call, a.query_boxes, 3, 2, 5);
  call.check_shape(a.query_boxes, {a.self.sym_size(0), a.query_boxes.sym_size(1), 5});
  const Tensor result =
      call.empty({a.self.sym_size(0), a.self.sym_size(1), a.query_boxes.sym_size(1)}, at::kFloat);
  if (call.is_meta() || result.numel() == 0) return rounded_like(result, a.self);

  const std::vector<RotatedBox> boxes = read_rotated(a.self, a.trans);
  const std::vector<RotatedBox> queries = read_rotated(a.query_boxes, a.trans);
  const int64_t rows = result.size(1);
  const int64_t columns = result.size(2);
  float* out = result.mutable_data_ptr<float>();
  at::parallel_for(0, result.numel(), 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t box = i / columns;
      out[i] = static_cast<float>(measure(boxes[box], queries[box / rows * columns + i % columns]));
    }
  });
  return rounded_like(result, a.self);
}

}  // namespace

RotatedBox::RotatedBox(double x, double y, double width, double height, double degrees)
    : x_(x),
      y_(y),
      width_(width),
      height_(height),
      cos_(std::cos(degrees * std::numbers::pi / 180)),
      sin_(std::sin(degrees * std::numbers::pi / 180)) {}

RotatedBox RotatedBox::from_corners(const float* corners, double degrees) {
  const double x1 = corners[0], y1 = corners[1], x2 = corners[2], y2 = corners[3];
  return {(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, degrees};
}

double RotatedBox::area() const {
  return std::max(width_ * height_, 0.0);
}

double RotatedBox::intersection(const RotatedBox& other) const {
  if (area() == 0 || other.area() == 0) return 0;
  // The other's corners, in a frame in which this box is upright and centred.
  Polygon polygon;
  for (const Point& sign : {Point{1, 1}, Point{-1, 1}, Point{-1, -1}, Point{1, -1}}) {
    const double along = sign[0] * other.width_ / 2;
    const double across = sign[1] * other.height_ / 2;
    const double x = other.x_ - x_ + along * other.cos_ - across * other.sin_;
    const double y = other.y_ - y_ + along * other.sin_ + across * other.cos_;
    polygon.push_back({x * cos_ + y * sin_, y * cos_ - x * sin_});
  }
  for (const double sign : {1.0, -1.0}) {
    polygon = clipped(polygon, 0, sign, std::abs(width_) / 2);
    polygon = clipped(polygon, 1, sign, std::abs(height_) / 2);
  }
  return area_of(polygon);
}

double RotatedBox::iou(const RotatedBox& other) const {
  const double shared = intersection(other);
  return shared == 0 ? 0 : shared / (area() + other.area() - shared);
}

Tensor rotated_overlaps(const Call& call, const args::RotatedIou& a) {
  return of_every_pair(call, a, [](const RotatedBox& box, const RotatedBox& query) {
    return box.intersection(query);
  });
}

Tensor rotated_iou(const Call& call, const args::RotatedIou& a) {
  const Measure over_union = [](const RotatedBox& box, const RotatedBox& query) {
    return box.iou(query);
  };
  const Measure over_own = [](const RotatedBox& box, const RotatedBox& query) {
    return box.area() == 0 ? 0 : box.intersection(query) / box.area();
  };
  return of_every_pair(call, a, a.mode == 0 ? over_union : over_own);
}

}  // namespace foothill::ops::detection
