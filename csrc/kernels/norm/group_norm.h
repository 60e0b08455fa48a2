// Group normalisation, with an optional swish: z = (x - mean) * rstd * weight + bias, where each
// group of consecutive channels of each sample has its own mean and rstd = 1 / sqrt(variance +
// eps).
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/norm/gradients.h"

namespace foothill::kernels {

// The data is a dense [batch, channels, positions] array that is not empty, or with channels_last
// [batch, positions, channels]. Outputs overlap no input. Statistics are [batch, groups].
struct GroupNorm {
  int64_t batch;
  int64_t channels;
  int64_t positions;
  int64_t groups;  // Divides channels.
  bool channels_last = false;
  const float* weight = nullptr;          // Null stands for 1,
  const float* bias = nullptr;            // and here for 0.
  std::optional<float> swish_scale = {};  // y = z * sigmoid(swish_scale * z); without it, y = z.
};

void group_norm(const GroupNorm& norm, double eps, Input x, Output y, float* mean, float* rstd,
                const Threads& threads = {});

void group_norm_backward(const GroupNorm& norm, Input grad_y, Input x, const float* mean,
                         const float* rstd, const NormGradients& gradients,
                         const Threads& threads = {});

}  // namespace foothill::kernels
