// The results of the backward pass of a batch norm or a group norm.
#pragma once

#include "kernels/common/buffer.h"

namespace foothill::kernels {

// Any of them may be absent.
struct NormGradients {
  Output input;
  float* weight = nullptr;
  float* bias = nullptr;
};

}  // namespace foothill::kernels
