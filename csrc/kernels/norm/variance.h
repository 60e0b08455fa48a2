// Variance, standard deviation and mean over any axes of an array with any strides.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

struct VarianceAxis {
  int64_t size;
  int64_t stride;  // In elements, and not negative.
  bool reduced;
};

// Over n elements, the variance is sum((x - mean)^2) / max(n - correction, 0).
struct Variance {
  std::span<const VarianceAxis> axes;  // None may be empty.
  double correction = 1;
  bool take_root = false;
};

// The outputs are contiguous over the axes that are kept, in their order. `mean` may be absent.
void variance(const Variance& problem, Input x, Output variance_or_std, Output mean,
              const Threads& threads = {});

}  // namespace foothill::kernels
