// One algorithm for the int8 convolution. Each has its own format of prepacked weights, so packing
// and convolving must agree on the path.
#pragma once

#include <cstdint>

#include "kernels/qconv/conv.h"

namespace foothill::kernels {

struct Int8ConvPath {
  int64_t packing;  // Differs between all paths of all instruction sets.
  int64_t (*words_per_group)(const QuantConvShape& shape);
  void (*pack)(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
               const Threads& threads);
  void (*run)(const Int8Conv& conv, const Threads& threads);
};

}  // namespace foothill::kernels
