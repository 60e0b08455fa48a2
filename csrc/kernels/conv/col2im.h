// The input gradient, or transposed convolution, as GEMM followed by col2im.
#pragma once

#include "kernels/conv/convolution.h"

namespace foothill::kernels {

// As convolve_transposed(). The weights are read in place.
void convolve_col2im(const ConvolutionShape& shape, Input output, Input weight, Input bias,
                     Output input, const Threads& threads);

}  // namespace foothill::kernels
