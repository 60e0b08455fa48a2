// Batch norm as a composition of ATen operators, with the conventions of the fused kernels.
//
// It serves float64, and everything that has to see inside the operator: tracing, forward-mode and
// repeated differentiation, and torch.func. PyTorch's own rules for those would take the saved
// variance for a reciprocal deviation.
#pragma once

#include "ops/framework/call.h"
#include "ops/framework/normalization.h"

namespace foothill::ops {

// The arguments that every form of the forward operator has. Absent ones are undefined.
struct BatchNormArguments {
  Tensor input;
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  bool training;
  double momentum;
  double eps;
};

// The mean and the variance are the saved ones after training, and otherwise the running ones.
struct BatchNormBackwardArguments {
  Tensor grad_out;
  Tensor input;
  Tensor weight;
  Tensor mean;
  Tensor variance;
  bool training;
  double eps;
  GradientMask mask;
};

// Neither checks its arguments.
ThreeTensors composed_batch_norm(const BatchNormArguments& arguments);
ThreeTensors composed_batch_norm_backward(const BatchNormBackwardArguments& arguments);

}  // namespace foothill::ops
