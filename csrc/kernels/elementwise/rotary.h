// Rotary position embedding: y = x cos + R(x) sin, where R turns each pair (a, b) into (-b, a).
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// Rows on three axes. A row's own elements are adjacent, and a stride of 0 broadcasts.
template <class Data>
struct RowGrid {
  Data data;
  std::array<int64_t, 3> strides;
};

// All four buffers have one precision. y may be x itself.
struct Rotation {
  std::array<int64_t, 3> sizes;
  int64_t length;
  // How far apart the two elements of a pair lie. Twice this divides `length`.
  int64_t span;
  // Applies the transposed map instead, which gives the gradient of x: y = x cos - R(x sin).
  bool transposed = false;
  // Moves the even elements of x before the odd ones first. Then y must be apart from x.
  bool deinterleaves = false;
  RowGrid<Input> x;
  RowGrid<Input> cos;
  RowGrid<Input> sin;
  RowGrid<Output> y;
};

void rotate(const Rotation& rotation, const Threads& threads);

}  // namespace foothill::kernels
