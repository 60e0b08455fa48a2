// Lists of boxes, and the geometry of rotated ones.
#pragma once

#include "ops/framework/call.h"

namespace foothill::ops::detection {

// It has `rank` dimensions, and a box's `numbers` lie along `axis`.
inline void check_boxes(const Call& call, const Argument& boxes, int64_t rank, int64_t axis,
                        int64_t numbers) {
  call.check(boxes.dim() == rank && boxes.sym_size(axis) == numbers, kOpsParam, boxes.name,
             " must have ", rank, " dimensions, and size ", numbers, " in dimension ", axis,
             ", but got shape ", boxes.sym_sizes());
}

class RotatedBox {
 public:
  // The angle turns the x axis towards the y axis.
  RotatedBox(double x, double y, double width, double height, double degrees);
  static RotatedBox from_corners(const float* corners, double degrees);

  // Zero if just one side is negative. With two, it is the same box turned half way round.
  double area() const;
  double intersection(const RotatedBox& other) const;
  double iou(const RotatedBox& other) const;

 private:
  double x_, y_, width_, height_, cos_, sin_;
};

}  // namespace foothill::ops::detection
