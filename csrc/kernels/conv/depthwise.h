// Depthwise convolution: one channel and one filter in each group, and so no GEMM. Each tile is
// transposed to a channel-blocked layout (oneDNN's nChw16c), in which any stride, dilation or
// padding is plain FMA on whole vectors.
#pragma once

#include "kernels/conv/convolution.h"

namespace foothill::kernels::depthwise {

// Whether the functions below can take this shape. A kernel's span must fit a tile.
bool suits(const ConvolutionShape& shape);

void convolve(const ConvolutionShape& shape, Input input, Input weight, Input bias, Output output,
              const Threads& threads);

void convolve_transposed(const ConvolutionShape& shape, Input output, Input weight, Input bias,
                         Output input, const Threads& threads);

void weight_gradient(const ConvolutionShape& shape, Input input, Input grad_output,
                     Output grad_weight, const Threads& threads);

}  // namespace foothill::kernels::depthwise
