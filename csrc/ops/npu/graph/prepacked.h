// What a fused convolution and a fused linear layer share: the second is the first, on one row of
// pixels with 1 x 1 filters.
#pragma once

#include <string_view>

#include "kernels/conv/nhwc/convolution.h"
#include "ops/framework/buffers.h"

namespace foothill::ops::graph {

namespace nhwc = kernels::nhwc;

inline const float* floats_of(const at::Tensor& tensor) {
  return read(tensor).as<float>();
}

nhwc::Activation activation_named(std::string_view name);

// Without its scale and shift. `residual` is contiguous, or undefined.
template <class Arguments>
nhwc::Epilogue epilogue_of(const Arguments& a, const at::Tensor& residual) {
  return {.residual = floats_of(residual),
          .residual_last = a.residual_last,
          .activation = activation_named(a.activation),
          .low = static_cast<float>(a.low),
          .high = static_cast<float>(a.high)};
}

// `input` and `result` are contiguous, with the channels last.
void convolve_prepacked(const kernels::ConvolutionShape& shape, const at::Tensor& input,
                        const at::Tensor& weight, const nhwc::Epilogue& epilogue,
                        const at::Tensor& result);

}  // namespace foothill::ops::graph
