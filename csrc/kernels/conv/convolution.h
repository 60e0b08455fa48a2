// Floating-point convolution and its gradients in NCDHW layout, mostly as implicit GEMM. Sums
// accumulate in float32 and are rounded once.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// Depth, height and width. A convolution of lower rank has leading axes of length 1.
using Extent = std::array<int64_t, 3>;

constexpr int64_t volume(const Extent& extent) {
  return extent[0] * extent[1] * extent[2];
}

// Coordinates, padding included, are compared in 32-bit lanes.
inline constexpr int64_t kMaxConvolutionExtent = 1 << 29;

// Contiguous tensors, none of them empty:
//   input  [batch, groups * in_channels, input...]
//   weight [groups * out_channels, in_channels, kernel...]
//   output [batch, groups * out_channels, output...]
// Output position o and tap t meet the input at o * stride - padding + t * dilation.
struct ConvolutionShape {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  Extent input = {1, 1, 1};
  Extent output = {1, 1, 1};
  Extent kernel = {1, 1, 1};
  Extent stride = {1, 1, 1};
  Extent padding = {0, 0, 0};
  Extent dilation = {1, 1, 1};
};

// `bias` is optional.
void convolve(const ConvolutionShape& shape, Input input, Input weight, Input bias, Output output,
              const Threads& threads = {});

// The gradient of the input, which is also a transposed convolution. That one may have a `bias`,
// with an element for each channel of `input`.
void convolve_transposed(const ConvolutionShape& shape, Input output, Input weight, Input bias,
                         Output input, const Threads& threads = {});

void convolution_weight_gradient(const ConvolutionShape& shape, Input input, Input grad_output,
                                 Output grad_weight, const Threads& threads = {});

// Sums [batch, channels, positions] into [channels].
void convolution_bias_gradient(int64_t batch, int64_t channels, int64_t positions,
                               Input grad_output, Output grad_bias, const Threads& threads = {});

}  // namespace foothill::kernels
