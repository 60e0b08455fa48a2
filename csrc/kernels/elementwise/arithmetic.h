// The four basic operations on contiguous elements.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

enum class Operation { kAdd, kSubtract, kMultiply, kDivide };

// Elements of the left operand's precision, or if they are absent one number for all.
struct RightOperand {
  Input elements;
  float number = 0;
};

// Fewer elements than this stay on the calling thread.
inline constexpr int64_t kSharedElements = 1 << 16;

// Computes in float32 and rounds once. The result may be an operand, but must not overlap one in
// any other way.
void combine(Operation operation, Input left, RightOperand right, Output result, int64_t count,
             const Threads& threads = {});

}  // namespace foothill::kernels
