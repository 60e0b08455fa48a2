// Strided inputs, seen as rows whose own elements are adjacent.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/buffer.h"

namespace foothill::kernels {

// Fewer elements than this are not worth another thread.
inline constexpr int64_t kFusedGrain = 1 << 14;

struct RowShape {
  int64_t rows;
  int64_t length;
};

// Where each row starts. Strides count elements, and may be zero.
struct Rows {
  struct Axis {
    int64_t size;
    int64_t stride;
  };
  static constexpr int kMostInnerAxes = 3;

  Input first;
  int64_t outer_stride = 0;
  // The axes within the outermost, fastest first. Evenly spaced rows have none.
  int inner_axes = 0;
  std::array<Axis, kMostInnerAxes> inner{};

  explicit operator bool() const { return static_cast<bool>(first); }

  int64_t offset(int64_t row) const {
    int64_t elements = 0;
    for (int axis = 0; axis < inner_axes; ++axis) {
      elements += row % inner[axis].size * inner[axis].stride;
      row /= inner[axis].size;
    }
    return elements + row * outer_stride;
  }

  // The same rows, from a later column on.
  Rows operator+(int64_t columns) const {
    return {first + columns, outer_stride, inner_axes, inner};
  }

  Input operator[](int64_t row) const { return first + offset(row); }
};

}  // namespace foothill::kernels
