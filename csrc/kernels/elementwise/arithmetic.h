// Elementwise arithmetic on strided and broadcast operands.
#pragma once

#include <array>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/elementwise/loop.h"

namespace foothill::kernels {

// Of the inputs a, b and c, and a number s.
enum class Formula {
  kAddNumber,       // a + s
  kMultiplyNumber,  // a * s
  kDivideNumber,    // a / s
  kSquare,          // a * a
  kCube,            // a * a * a
  kSqrt,            // sqrt(a)
  kRsqrt,           // 1 / sqrt(a)
  kNegate,          // -a
  kAdd,             // a + s * b
  kMultiply,        // a * b
  kDivide,          // a / b
  kLerp,            // a + s * (b - a), from the nearer end
  kAddProduct,      // a + s * b * c
  kAddQuotient,     // a + s * b / c
};

struct Expression {
  Formula formula;
  float number;
  std::array<const void*, 3> inputs;  // In the result's precision.
};

// Computes in float32 and rounds once. The loop must suit vectors. The result may be an input, but
// must not overlap one in any other way.
void evaluate(const Expression& expression, const Loop& loop, Output result,
              const Threads& threads = {});

}  // namespace foothill::kernels
