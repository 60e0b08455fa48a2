// What the fused operators do to a row on its way into a cache.
#pragma once

#include "kernels/quantize/quantize.h"
#include "ops/framework/call.h"
#include "ops/framework/encoding.h"

namespace foothill::ops::cache {

// The RMS norm of the last dimension, times gamma and `factor`. Contiguous, in the dtype of x.
Tensor rms_normed(const Call& call, const Tensor& x, const Tensor& gamma, double epsilon,
                  double factor = 1);

// How a cache holds values: rounded to its dtype, or scaled, offset and rounded to 8 bits.
struct Storage {
  Encoding encoding;
  Argument scale;  // One value, one for each channel, or one for each channel of each head.
  Argument offset;
  kernels::Scaling scaling = kernels::Scaling::kMultiply;
  kernels::Rounding rounding = kernels::Rounding::kNearest;

  // `plain` is the dtype of a cache that is not quantised.
  void check(const Call& call, const Argument& cache, at::ScalarType plain,
             const c10::SymInt& heads, const c10::SymInt& head_size) const;

  // The last dimensions of `values` are the heads and their channels.
  Tensor encode(const Call& call, const Tensor& values) const;
};

}  // namespace foothill::ops::cache
