#include "ops/npu/quant_norm/normalized_rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/norm/row_norm.h"
#include "ops/framework/float32_array.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/rows.h"

namespace foothill::ops::quant_norm {

int64_t first_normalized_dim(const Call& call, const Argument& x, const Argument& gamma) {
  c10::SymIntArrayRef shape = gamma.sym_sizes();
  while (shape.size() > 1 && shape[0] == 1) shape = shape.slice(1);
  const int64_t first = x.dim() - std::ssize(shape);
  call.check(!shape.empty() && first >= 0 && x.sym_sizes().slice(first) == shape, kOpsParam,
             "the shape of gamma must be the last one or more sizes of ", x.name, ", ",
             x.sym_sizes(), ", but got ", gamma.sym_sizes());
  return first;
}

void check_per_column(const Call& call, const Argument& values, const Tensor& gamma) {
  if (!values.defined() || values.sym_numel() == 1) return;
  call.check(values.sym_numel() == gamma.sym_numel(), kOpsParam, values.name,
             " must have 1 value or the shape of gamma, ", gamma.sym_sizes(), ", but has ",
             values.sym_sizes());
}

NormalizedRows::NormalizedRows(const Call& call, RmsNorm norm)
    : call_(call),
      norm_(std::move(norm)),
      first_dim_(first_normalized_dim(call, norm_.x, norm_.gamma)) {
  if (norm_.beta.defined()) {
    call.check(norm_.beta.sym_numel() == norm_.gamma.sym_numel(), kOpsParam,
               "beta must have the shape of gamma, ", norm_.gamma.sym_sizes(), ", but has ",
               norm_.beta.sym_sizes());
  }
  if (norm_.addend.defined()) {
    call.check_like(norm_.addend, norm_.x);
    sum_ = call.empty_like(norm_.x);
  }
  c10::SymDimVector sizes(norm_.x.sym_sizes().slice(0, first_dim_));
  sizes.resize(norm_.x.dim(), 1);
  rstd_ = call.empty(sizes, at::kFloat);
}

void NormalizedRows::check_spans_last_axis() const {
  call_.check(first_dim_ == norm_.x.dim() - 1, kOpsParam, "gamma must be 1-D, but has shape ",
              norm_.gamma.sym_sizes());
}

Tensor NormalizedRows::rstd_if_training() const {
  return norm_.x.requires_grad() ? rstd_ : call_.empty({0}, at::kFloat);
}

kernels::RowShape NormalizedRows::shape() const {
  return row_shape(norm_.x, first_dim_);
}

void NormalizedRows::for_each(c10::function_ref<void(int64_t, const float*)> consume) const {
  if (norm_.x.numel() == 0) {
    rstd_.fill_(std::nan(""));  // The mean of nothing.
    return;
  }
  const int64_t length = shape().length;
  const RowView x(norm_.x, first_dim_);
  const RowView addend(norm_.addend, first_dim_);
  const Float32Array gamma(norm_.gamma);
  const Float32Array beta(norm_.beta);
  const float* weights = gamma.data();
  const kernels::ChannelScales shift{.offset = beta.data(), .channels = length};
  const kernels::Output sum = write(sum_);
  auto* rstd = rstd_.mutable_data_ptr<float>();
  for_each_row(shape().rows, 3 * length, [&](int64_t row, float* scratch) {
    float* values = scratch;
    float* other = scratch + length;
    float* y = scratch + 2 * length;
    kernels::convert(x.rows()[row], {values}, length);
    if (sum) {
      kernels::convert(addend.rows()[row], {other}, length);
      kernels::scale_and_shift(values, {.offset = other, .channels = length}, length);
      kernels::convert({values}, sum + row * length, length);
    }
    kernels::row_norm({{1, length}, false, {{values}}, {}, weights}, nullptr, norm_.epsilon,
                      {.y = {y}, .sum = {}, .rstd = rstd + row}, {});
    kernels::scale_and_shift(y, shift, length);
    consume(row, y);
  });
}

Tensor NormalizedRows::all() const {
  Tensor y = call_.empty(norm_.x.sym_sizes(), at::kFloat);
  if (call_.is_meta()) return y;
  auto* rows = y.mutable_data_ptr<float>();
  const int64_t length = shape().length;
  for_each(
      [&](int64_t row, const float* values) { std::copy_n(values, length, rows + row * length); });
  return y;
}

}  // namespace foothill::ops::quant_norm
