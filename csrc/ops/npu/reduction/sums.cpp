// Sums over every dimension but one.
#include <ATen/TensorOperators.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "ops/framework/overlap.h"
#include "ops/framework/tensors.h"
#include "ops/npu/reduction/operators.h"

namespace foothill::ops::reduction {
namespace {

// Programs match on "dim input tensor".
void check_has_channels(const Call& call, const Tensor& input) {
  call.check(input.dim() >= 2, kOpsParam, "input must be [batch, channels, ...], but got a ",
             input.dim(), "-dim input tensor of shape ", input.sym_sizes());
}

}  // namespace

TwoTensors batch_norm_reduce(const Call& call, const args::BatchNormReduce& a) {
  check_has_channels(call, a.input);
  const Tensor rows = a.input.to(at::kFloat).transpose(0, 1).flatten(1);
  return {rows.sum(1), rows.square().sum(1)};
}

// torch.renorm scales each slice x whose norm n exceeds maxnorm by s = maxnorm / (n + 1e-7). The
// gradient of such a slice is s (g - dn/dx <g, x> / (n + 1e-7)).
Tensor renorm_backward(const Call& call, const args::RenormBackward& a) {
  call.check(a.self.dim() >= 2 && a.grad.sym_sizes() == a.self.sym_sizes(), kOpsParam,
             "grad and self must have one shape of at least two dimensions, but got ",
             a.grad.sym_sizes(), " and ", a.self.sym_sizes());
  const double p = a.p.toDouble();
  call.check(p > 0 && a.maxnorm.toDouble() >= 0, kOpsValue,
             "p must be positive and maxnorm not negative, but got ", p, " and ",
             a.maxnorm.toDouble());
  c10::DimVector others;
  for (int64_t i = 0; i < a.self.dim(); ++i) {
    if (i != at::maybe_wrap_dim(a.dim, a.self.dim())) others.push_back(i);
  }
  const Tensor x = a.self.to(at::promote_types(a.self.scalar_type(), at::kFloat));
  const Tensor g = a.grad.to(x.scalar_type());
  const Tensor norm = at::linalg_vector_norm(x, p, others, /*keepdim=*/true);
  const Tensor share = x.abs() / norm;
  const Tensor slope = std::isinf(p) ? (share == 1) / (share == 1).sum(others, /*keepdim=*/true)
                                     : share.pow(p - 1).masked_fill(x == 0, 0);
  const Tensor inverse = (norm + 1e-7).reciprocal();
  const Tensor along = (g * x).sum(others, /*keepdim=*/true);
  const Tensor scaled = (g - x.sign() * slope * along * inverse) * inverse * a.maxnorm;
  return rounded_like(at::where(norm > a.maxnorm, scaled, g), a.grad);
}

TwoTensors batch_norm_gather_stats_update(const Call& call,
                                          const args::BatchNormGatherStatsUpdate& a) {
  check_has_channels(call, a.input);
  const c10::SymInt channels = a.input.sym_size(1);
  call.check_shape(a.sums, {a.counts.sym_numel(), channels});
  call.check_like(a.square_sums, a.sums);
  const bool tracks = a.running_mean.defined() || a.running_var.defined();
  if (tracks) {
    call.check_shape(a.running_mean, {channels});
    call.check_like(a.running_var, a.running_mean);
    check_apart(call, {a.running_mean, a.running_var});
  }
  // The variance is a difference of large numbers.
  const Tensor count = a.counts.to(at::kLong).sum().to(at::kDouble);
  const Tensor mean = a.sums.sum(0, /*keepdim=*/false, at::kDouble) / count;
  const Tensor variance =
      a.square_sums.sum(0, /*keepdim=*/false, at::kDouble) / count - mean.square();
  if (tracks && !call.is_meta()) {
    const auto update = [&](const Tensor& running, const Tensor& value) {
      running.copy_(running.to(at::kDouble).lerp(value, a.momentum));
    };
    update(a.running_mean, mean);
    update(a.running_var, variance * count / (count - 1));
  }
  return {rounded_like(mean, a.sums), rounded_like((variance + a.eps).rsqrt(), a.sums)};
}

}  // namespace foothill::ops::reduction
