// The transposed convolution ("col2im"), a box at a time.
#pragma once

#include "kernels/conv/convolution.h"

namespace foothill::kernels {

// As convolve_transposed(). The weights are read in place.
void spread_products(const ConvolutionShape& shape, Input output, Input weight, Input bias,
                     Output input, const Threads& threads);

}  // namespace foothill::kernels
