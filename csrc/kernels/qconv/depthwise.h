// Convolution with decoded filters: their layout, and the depthwise kernel. Private to
// this folder.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/qconv/conv.h"

namespace foothill::kernels {

// bfloat16 holds every float8 value, and some processors multiply it twice as fast.
inline Precision filter_precision(const QuantConvShape& shape) {
  return shape.is_depthwise() ? Precision::kFloat32 : Precision::kBFloat16;
}

// The elements from one filter to the next. Filters would share cache sets at a power of two.
inline int64_t filter_stride(const QuantConvShape& shape) {
  const int64_t depth = shape.channels * shape.taps();
  return shape.is_depthwise() ? depth : round_up(depth, 32) | 32;
}

// Receives `count` consecutive sums of one filter, readable to whole vectors, and their place in
// the output.
using SumWriter = std::function<void(const float* sums, int64_t count, int64_t filter, int64_t at)>;

// `weights` are the decoded filters. With int8, the sums are exact.
void depthwise_sums(const QuantConvShape& shape, CodeInput input, float padding,
                    const float* weights, const SumWriter& write, const Threads& threads);

}  // namespace foothill::kernels
