// RMS norm and layer norm over rows, of one input or of the sum of two.
//
// With n = (x - mean) rstd and rstd = 1 / sqrt(mean((x - mean)^2) + epsilon), y = n gamma + beta.
// Results are contiguous, and have the precision of x unless they are float pointers.
#pragma once

#include "kernels/common/threads.h"
#include "kernels/elementwise/rows.h"

namespace foothill::kernels {

struct RowNorm {
  RowShape shape;
  bool centred = false;  // Layer norm. In RMS norm, mean is 0 and there is no beta.
  Rows x;
  Rows addend;  // Optional. The sum is not rounded before it is normalised.
  const float* gamma = nullptr;
};

struct RowNormResults {
  Output y;
  Output sum;             // Present if the addend is.
  float* mean = nullptr;  // Present if centred.
  float* rstd = nullptr;
};

// beta is present if centred.
void row_norm(const RowNorm& norm, const float* beta, double epsilon, const RowNormResults& results,
              const Threads& threads);

struct RowNormGradients {
  Rows dy;
  Rows dsum = {};  // Optional, and only if centred. It is added to dx.
  const float* mean = nullptr;
  const float* rstd = nullptr;
  Output dx;  // The addend has the same gradient.
  float* dgamma = nullptr;
  float* dbeta = nullptr;  // Present if centred.
};

// The addend must be present if centred, and otherwise absent: no operator needs the other two.
void row_norm_backward(const RowNorm& norm, const RowNormGradients& gradients,
                       const Threads& threads);

}  // namespace foothill::kernels
