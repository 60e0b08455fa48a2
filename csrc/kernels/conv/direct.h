// Convolution with no stride and few channels, where making the matrix of windows would cost a good
// part of multiplying it. Each of these returns false if it leaves the work to its caller.
#pragma once

#include "kernels/conv/convolution.h"

namespace foothill::kernels::direct {

bool convolve(const ConvolutionShape& shape, Input input, Input weight, Input bias, Output output,
              const Threads& threads);

bool convolve_transposed(const ConvolutionShape& shape, Input output, Input weight, Input bias,
                         Output input, const Threads& threads);

bool weight_gradient(const ConvolutionShape& shape, Input input, Input grad_output,
                     Output grad_weight, const Threads& threads);

}  // namespace foothill::kernels::direct
