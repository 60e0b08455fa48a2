#include "ops/aten/norms/batch_norm_composed.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/var_mean.h>

namespace foothill::ops {
namespace {

// An input in the dtype of the arithmetic, and the way between it and per-channel values.
class Channels {
 public:
  explicit Channels(const Tensor& input)
      : input_(input), x_(input.to(at::toOpMathType(input.scalar_type()))) {
    for (int64_t axis = 0; axis < input.dim(); ++axis) {
      if (axis != 1) others_.push_back(axis);
    }
  }

  const Tensor& x() const { return x_; }

  // Per-channel values in a shape that broadcasts over the input.
  Tensor spread(const Tensor& values) const {
    Tensor result = values.to(x_.scalar_type());
    for (int64_t axis = 2; axis < x_.dim(); ++axis) result = result.unsqueeze(-1);
    return result;
  }

  Tensor sum(const Tensor& values) const { return values.sum(others_); }
  Tensor average(const Tensor& values) const { return values.mean(others_, /*keepdim=*/true); }

  std::tuple<Tensor, Tensor> variance_and_mean() const {
    return at::var_mean(x_, others_, /*correction=*/at::Scalar(0));
  }

  Tensor centred(const Tensor& mean) const { return mean.defined() ? x_ - spread(mean) : x_; }

  Tensor rstd(const Tensor& variance, double eps) const {
    return ((variance.defined() ? spread(variance) : x_.new_ones({})) + eps).rsqrt();
  }

  Tensor weighted(const Tensor& values, const Tensor& weight) const {
    return weight.defined() ? values * spread(weight) : values;
  }

  Tensor like_input(const Tensor& result) const {
    return result.to(input_.scalar_type()).contiguous();
  }

 private:
  const Tensor& input_;
  Tensor x_;
  c10::DimVector others_;
};

void update(const Tensor& running, const Tensor& value, double momentum) {
  if (!running.defined()) return;
  const Tensor target = running.detach();
  target.copy_(target.to(value.scalar_type()) * (1 - momentum) + value.detach() * momentum);
}

// The value of `saved`, with the derivatives of `recomputed`.
Tensor reattach(const Tensor& saved, const Tensor& recomputed) {
  return saved.detach() + (recomputed - recomputed.detach());
}

}  // namespace

ThreeTensors composed_batch_norm(const BatchNormArguments& a) {
  const Channels channels(a.input);
  const auto [variance, mean] =
      a.training ? channels.variance_and_mean() : std::tuple(a.running_var, a.running_mean);
  Tensor y = channels.centred(mean) * channels.weighted(channels.rstd(variance, a.eps), a.weight);
  if (a.bias.defined()) y = y + channels.spread(a.bias);
  y = channels.like_input(y);
  if (!a.training) {
    const auto zeros = [&] { return a.input.new_zeros_symint({a.input.sym_size(1)}); };
    return {y, zeros(), zeros()};
  }
  const c10::SymInt count = a.input.sym_numel() / a.input.sym_size(1);
  update(a.running_mean, mean, a.momentum);
  update(a.running_var, variance + variance / at::Scalar(count - 1), a.momentum);
  return {y, mean.detach(), variance.detach()};
}

ThreeTensors composed_batch_norm_backward(const BatchNormBackwardArguments& a) {
  const Channels channels(a.input);
  Tensor mean = a.mean;
  Tensor variance = a.variance;
  if (a.training && a.input.sym_numel() != 0) {
    const auto [true_variance, true_mean] = channels.variance_and_mean();
    mean = reattach(mean, true_mean);
    variance = reattach(variance, true_variance);
  }
  const Tensor rstd = channels.rstd(variance, a.eps);
  const Tensor normal = channels.centred(mean) * rstd;
  const Tensor g = a.grad_out.to(normal.scalar_type());
  const Tensor products = g * normal;
  Tensor grad_input;
  if (a.mask[0]) {
    const Tensor direct =
        a.training ? g - channels.average(g) - normal * channels.average(products) : g;
    grad_input = channels.like_input(direct * channels.weighted(rstd, a.weight));
  }
  return {grad_input, a.mask[1] ? channels.sum(products) : Tensor(),
          a.mask[2] ? channels.sum(g) : Tensor()};
}

}  // namespace foothill::ops
