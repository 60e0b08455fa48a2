// Max pooling of contiguous planes.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// Every window holds an element of the input.
struct PoolingAxis {
  int64_t input;
  int64_t output;
  int64_t window;
  int64_t stride;
  int64_t padding;

  int64_t span(int64_t outputs) const { return (outputs - 1) * stride + window; }
};

struct PoolingShape {
  int64_t planes;
  PoolingAxis down;
  PoolingAxis across;

  // Each thread widens the rows under a window, and counts places in 32 bits.
  bool suits_kernel() const {
    constexpr int64_t kMostWidened = 1 << 20;
    return across.span(across.output + 32) <= kMostWidened / down.window &&
           down.input * across.input <= INT32_MAX / 2;
  }
};

// `places`, which is optional, receives each result's place in its plane. As in PyTorch, the first
// of equals wins, or else the last NaN.
void max_pool(const PoolingShape& shape, Input x, Output y, int64_t* places,
              const Threads& threads);

}  // namespace foothill::kernels
