// Convolution with decoded filters: their layout, and the depthwise kernel. Private to
// this folder.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/qconv/conv.h"

namespace foothill::kernels {

inline constexpr int64_t kMostDepthwiseFilters = 3;

// The kernel sums in float32, which holds 1024 products of int8 exactly, and it keeps every row and
// column that the filter passes over.
inline bool is_depthwise(const QuantConvShape& shape) {
  const auto compact = [](const ConvAxis& axis) {
    return axis.stride <= 4 && (axis.kernel - 1) * axis.dilation < 64;
  };
  return shape.channels == 1 && shape.filters <= kMostDepthwiseFilters && shape.taps() <= 1024 &&
         compact(shape.y) && compact(shape.x);
}

// bfloat16 holds every float8 value, and some processors multiply it twice as fast.
inline constexpr Precision kFilterPrecision = Precision::kBFloat16;

// The elements from one filter to the next. Filters would share cache sets at a power of two.
inline int64_t filter_stride(const QuantConvShape& shape) {
  const int64_t depth = shape.channels * shape.taps();
  return round_up(depth, 32) | 32;
}

// Receives `count` consecutive sums of one filter, readable to whole vectors, and their place in
// the output.
using SumWriter = std::function<void(const float* sums, int64_t count, int64_t filter, int64_t at)>;

// `weights` are the decoded filters. With int8, the sums are exact.
void depthwise_sums(const QuantConvShape& shape, CodeInput input, float padding,
                    const float* weights, const SumWriter& write, const Threads& threads);

}  // namespace foothill::kernels
