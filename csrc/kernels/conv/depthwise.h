// Convolution with one channel and one filter in each group, which has no matrices to multiply. The
// lanes of a vector are groups, so every geometry is plain arithmetic on whole vectors.
#pragma once

#include "kernels/conv/convolution.h"

namespace foothill::kernels::depthwise {

// Whether the others take this shape. A kernel's span must fit a tile.
bool suits(const ConvolutionShape& shape);

void convolve(const ConvolutionShape& shape, Input input, Input weight, Input bias, Output output,
              const Threads& threads);

void convolve_transposed(const ConvolutionShape& shape, Input output, Input weight, Input bias,
                         Output input, const Threads& threads);

void weight_gradient(const ConvolutionShape& shape, Input input, Input grad_output,
                     Output grad_weight, const Threads& threads);

}  // namespace foothill::kernels::depthwise
