#include "ops/npu/quant_activation/swiglu.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <cmath>

#include "kernels/elementwise/convert.h"
#include "ops/framework/bounds.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/rows.h"

namespace foothill::ops::quant_activation {

ClampedSwiglu swiglu_form(const Call& call, int64_t swiglu_mode, bool activate_left,
                          double clamp_limit, double glu_alpha, double glu_bias) {
  call.check(std::isfinite(clamp_limit) && clamp_limit > 0, kOpsParam,
             "clamp_limit must be positive and finite, but got ", clamp_limit);
  call.check(std::isfinite(glu_alpha) && std::isfinite(glu_bias), kOpsParam,
             "glu_alpha and glu_bias must be finite, but are ", glu_alpha, " and ", glu_bias);
  const ClampedSwiglu plain = plain_swiglu(activate_left);
  if (swiglu_mode == 0) return plain;
  return {swiglu_mode == 1 ? ClampedSwiglu::kInterleaved : plain.halves,
          static_cast<float>(clamp_limit), static_cast<float>(glu_alpha),
          static_cast<float>(glu_bias)};
}

c10::SymDimVector halved_sizes(const Call& call, const Tensor& x, int64_t dim) {
  check_least_rank(call, {"x", x}, 2);
  check_axis(call, "activate_dim", dim, x);
  call.check(x.sym_size(dim) % 2 == 0, kOpsParam, "x must have an even size in dimension ", dim,
             ", but has shape ", x.sym_sizes());
  c10::SymDimVector sizes(x.sym_sizes());
  sizes[at::maybe_wrap_dim(dim, x.dim())] /= 2;
  return sizes;
}

Tensor with_halves_last(const Tensor& x, int64_t dim, const ClampedSwiglu& form) {
  dim = at::maybe_wrap_dim(dim, x.dim());
  if (dim == x.dim() - 1) return x;
  const int64_t half = x.size(dim) / 2;
  const Tensor pairs = form.halves == ClampedSwiglu::kInterleaved
                           ? x.unflatten(dim, {half, 2}).movedim(dim + 1, -1)
                           : x.unflatten(dim, {2, half}).movedim(dim, -2);
  return pairs.flatten(-2);
}

Tensor swiglu_values(const Call& call, const Tensor& x, const ClampedSwiglu& form, int64_t dim) {
  Tensor y = call.empty(halved_sizes(call, x, dim), at::kFloat);
  if (call.is_meta() || y.numel() == 0) return y;
  const int64_t length = y.size(-1);
  const RowView halves(with_halves_last(x, dim, form), x.dim() - 1);
  auto* values = y.mutable_data_ptr<float>();
  for_each_row(y.numel() / length, 2 * length, [&](int64_t row, float* scratch) {
    kernels::convert(halves.rows()[row], {scratch}, 2 * length);
    kernels::clamped_swiglu(form, scratch, values + row * length, length);
  });
  return y;
}

Tensor swiglu_gradient(const Tensor& dy, const Tensor& x, const ClampedSwiglu& form) {
  const bool gate_first = form.halves == ClampedSwiglu::kGateFirst;
  const int64_t half = x.size(-1) / 2;
  const Tensor wide = x.to(at::kFloat).contiguous();
  const Tensor gate = wide.narrow(-1, gate_first ? 0 : half, half).clamp_max(form.limit);
  const Tensor linear = wide.narrow(-1, gate_first ? half : 0, half).clamp(-form.limit, form.limit);
  const Tensor incoming = dy.to(at::kFloat).contiguous();
  const Tensor dgate = at::silu_backward(incoming * linear, gate);
  const Tensor dlinear = incoming * at::silu(gate);
  if (std::isfinite(form.limit)) {
    dgate.masked_fill_(gate == form.limit, 0);
    dlinear.masked_fill_(linear.abs() == form.limit, 0);
  }
  return gate_first ? at::cat({dgate, dlinear}, -1) : at::cat({dlinear, dgate}, -1);
}

}  // namespace foothill::ops::quant_activation
