// RMS norm as the first step of a fused operator, which gets each row in float32.
#pragma once

#include <c10/util/FunctionRef.h>

#include "kernels/elementwise/rows.h"
#include "ops/framework/call.h"

namespace foothill::ops::quant_norm {

// rms_norm(x + addend) * gamma + beta. The addend and beta are optional.
struct RmsNorm {
  Argument x;
  Argument addend;
  Argument gamma;
  Argument beta;
  double epsilon;
};

// The first dimension of x that gamma spans. Leading sizes of 1 in gamma do not count.
int64_t first_normalized_dim(const Call& call, const Argument& x, const Argument& gamma);

// For an optional argument with a value for each of gamma's, or else just one.
void check_per_column(const Call& call, const Argument& values, const Tensor& gamma);

class NormalizedRows {
 public:
  // Checks the arguments.
  NormalizedRows(const Call& call, RmsNorm norm);

  void check_spans_last_axis() const;

  // These are filled by for_each() or all(). The sum is undefined without an addend.
  const Tensor& sum() const { return sum_; }
  // The card gives it only for the sake of a backward pass, and otherwise an empty tensor.
  Tensor rstd_if_training() const;

  // The rest is not for meta tensors, except all().
  kernels::RowShape shape() const;

  // Calls consume(row, values) for each row, on several threads.
  void for_each(c10::function_ref<void(int64_t, const float*)> consume) const;

  Tensor all() const;

 private:
  const Call& call_;
  RmsNorm norm_;
  int64_t first_dim_;
  Tensor sum_;
  Tensor rstd_;
};

}  // namespace foothill::ops::quant_norm
