// Batch normalisation: y = (x - mean) / sqrt(variance + eps) * weight + bias, for each channel.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/norm/gradients.h"

namespace foothill::kernels {

// The data is a dense [batch, channels, positions] array that is not empty; channels-last data
// has its positions in the batch. Outputs overlap no input. Every float array has one element for
// each channel.
struct BatchNorm {
  int64_t batch;
  int64_t channels;
  int64_t positions;
  double eps;
  const float* weight = nullptr;  // Null stands for 1,
  const float* bias = nullptr;    // and here for 0.
};

// Uses the mean and the biased variance of x, and returns them.
void batch_norm_train(const BatchNorm& norm, Input x, Output y, float* mean, float* variance,
                      const Threads& threads = {});

// Uses the given statistics. Null stands for a mean of 0 or a variance of 1.
void batch_norm_evaluate(const BatchNorm& norm, Input x, const float* mean, const float* variance,
                         Output y, const Threads& threads = {});

// The statistics are those of the forward pass. `trained` says that they came from x.
void batch_norm_backward(const BatchNorm& norm, Input grad_y, Input x, const float* mean,
                         const float* variance, bool trained, const NormGradients& gradients,
                         const Threads& threads = {});

}  // namespace foothill::kernels
