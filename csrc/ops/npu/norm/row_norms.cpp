// RMS norm and layer norm, alone and fused with a residual addition.
#include <ATen/TensorOperators.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include <algorithm>

#include "kernels/norm/row_norm.h"
#include "ops/framework/float32_array.h"
#include "ops/framework/overlap.h"
#include "ops/framework/rows.h"
#include "ops/framework/tensors.h"
#include "ops/npu/norm/operators.h"

namespace foothill::ops::norm {
namespace {

// Returns the first of the dimensions that are normalised.
int64_t check_trailing(const Call& call, std::string_view name, c10::SymIntArrayRef shape,
                       const Tensor& x) {
  const int64_t first = x.dim() - std::ssize(shape);
  call.check(!shape.empty() && first >= 0 && x.sym_sizes().slice(first) == shape, kOpsParam, name,
             " must be the last one or more sizes of the input, ", x.sym_sizes(), ", but got ",
             shape);
  return first;
}

int64_t check_gamma(const Call& call, const Tensor& gamma, const Tensor& x) {
  return check_trailing(call, "the shape of gamma", gamma.sym_sizes(), x);
}

int64_t check_normalized_shape(const Call& call, at::IntArrayRef shape, const Tensor& x) {
  call.check(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), kOpsParam,
             "normalized_shape cannot be negative, but got ", shape);
  return check_trailing(call, "normalized_shape", c10::fromIntArrayRefSlow(shape), x);
}

// A float32 value for each row, followed by `ones` dimensions of size 1.
Tensor per_row(const Call& call, const Tensor& x, int64_t first, int64_t ones) {
  c10::SymDimVector sizes(x.sym_sizes().slice(0, first));
  sizes.append(ones, 1);
  return call.empty(sizes, at::kFloat);
}

void check_per_row(const Call& call, const Argument& values, const Tensor& x, int64_t first) {
  call.check_dtype(values, {at::kFloat});
  const c10::SymIntArrayRef leading = x.sym_sizes().slice(0, first);
  call.check(values.sym_numel() == c10::multiply_integers(leading), kOpsParam, values.name,
             " must have one value for each of the ", leading, " rows, but got shape ",
             values.sym_sizes());
}

// x and the optional addend, which have one dtype, with gamma.
class Operands {
 public:
  Operands(const Tensor& x, const Tensor& addend, const Tensor& gamma, float gamma_offset = 0)
      : first_(x.dim() - gamma.dim()),
        shape_(row_shape(x, first_)),
        x_(x, first_),
        addend_(addend, first_),
        gamma_(gamma, gamma_offset) {}

  kernels::RowNorm rms_norm() const {
    return {shape_, false, x_.rows(), addend_.rows(), gamma_.data()};
  }
  kernels::RowNorm layer_norm() const {
    return {shape_, true, x_.rows(), addend_.rows(), gamma_.data()};
  }

 private:
  int64_t first_;
  kernels::RowShape shape_;
  RowView x_;
  RowView addend_;
  Float32Array gamma_;
};

// Returns y, rstd and, if there is an addend, the sum.
ThreeTensors run_rms_norm(const Call& call, const Tensor& x, const Tensor& addend,
                          const Tensor& gamma, double epsilon, float gamma_offset = 0) {
  const Tensor y = call.empty_like(x);
  const Tensor rstd = per_row(call, x, x.dim() - gamma.dim(), gamma.dim());
  const Tensor sum = addend.defined() ? call.empty_like(x) : Tensor();
  if (!x.is_meta()) {
    kernels::row_norm(Operands(x, addend, gamma, gamma_offset).rms_norm(), nullptr, epsilon,
                      {.y = write(y), .sum = write(sum), .rstd = write(rstd).as<float>()},
                      torch_threads());
  }
  return {y, rstd, sum};
}

// Returns the dtype of the results.
at::ScalarType check_add_layer_norm(const Call& call, const Tensor& x1, const Argument& x2,
                                    const Tensor& gamma) {
  call.check_shape(x2, x1.sym_sizes());
  check_gamma(call, gamma, x1);
  return x1.scalar_type() == x2.scalar_type() ? x1.scalar_type() : at::kFloat;
}

// Those of x, gamma and beta, in float32.
ThreeTensors layer_norm_gradients(const Tensor& dy, const Tensor& x, const Tensor& gamma,
                                  const Tensor& mean, const Tensor& rstd) {
  const auto dense = [](const Tensor& tensor) { return tensor.to(at::kFloat).contiguous(); };
  return at::native_layer_norm_backward(dense(dy), dense(x), gamma.sizes(), dense(mean),
                                        dense(rstd), dense(gamma), dense(gamma),
                                        {true, true, true});
}

}  // namespace

TwoTensors rms_norm(const Call& call, const args::RmsNorm& a) {
  check_gamma(call, a.gamma, a.self);
  const auto [y, rstd, sum] = run_rms_norm(call, a.self, {}, a.gamma, a.epsilon);
  return {y, rstd};
}

TwoTensors rms_norm_backward(const Call& call, const args::RmsNormBackward& a) {
  const int64_t first = check_gamma(call, a.gamma, a.self);
  call.check_like(a.dy, a.self);
  check_per_row(call, a.rstd, a.self, first);
  const Tensor dx = call.empty_like(a.self);
  const Tensor dgamma = call.empty(a.gamma.sym_sizes(), at::kFloat);
  if (call.is_meta()) return {dx, dgamma};
  kernels::row_norm_backward(Operands(a.self, {}, a.gamma).rms_norm(),
                             {.dy = RowView(a.dy, first).rows(),
                              .rstd = Float32Array(a.rstd).data(),
                              .dx = write(dx),
                              .dgamma = write(dgamma).as<float>()},
                             torch_threads());
  return {dx, dgamma};
}

ThreeTensors add_rms_norm(const Call& call, const args::AddRmsNorm& a) {
  call.check_like(a.x2, a.x1);
  check_gamma(call, a.gamma, a.x1);
  return run_rms_norm(call, a.x1, a.x2, a.gamma, a.epsilon);
}

FourTensors add_rms_norm_cast(const Call& call, const args::AddRmsNorm& a) {
  const auto [y, rstd, sum] = add_rms_norm(call, a);
  return {call.empty(y.sym_sizes(), at::kFloat).copy_(y), y, rstd, sum};
}

ThreeTensors add_rms_norm_v2_functional(const Call& call, const args::AddRmsNorm& a) {
  const auto [y, rstd, sum] = add_rms_norm(call, a);
  return {rstd, y, sum};
}

Tensor add_rms_norm_v2(const Call& call, const args::AddRmsNorm& a) {
  check_apart(call, {a.x1, a.x2});
  const auto [y, rstd, sum] = add_rms_norm(call, a);
  a.x1.copy_(y);
  a.x2.copy_(sum);
  return rstd;
}

TwoTensors gemma_rms_norm(const Call& call, const args::GemmaRmsNorm& a) {
  check_gamma(call, a.gamma, a.self);
  const auto [y, rstd, sum] =
      run_rms_norm(call, a.self, {}, a.gamma, a.epsilon, /*gamma_offset=*/1);
  return {y, rstd};
}

FourTensors add_layer_norm(const Call& call, const args::AddLayerNorm& a) {
  const at::ScalarType dtype = check_add_layer_norm(call, a.x1, a.x2, a.gamma);
  call.check_float(a.beta);
  call.check_shape(a.beta, a.gamma.sym_sizes());
  const Tensor y = call.empty(a.x1.sym_sizes(), dtype);
  const Tensor sum = call.empty_like(y);
  const Tensor mean = per_row(call, a.x1, a.x1.dim() - a.gamma.dim(), 1);
  const Tensor rstd = call.empty_like(mean);
  if (call.is_meta()) return {y, mean, rstd, sum};
  kernels::row_norm(Operands(a.x1.to(dtype), a.x2.to(dtype), a.gamma).layer_norm(),
                    Float32Array(a.beta).data(), a.epsilon,
                    {write(y), write(sum), write(mean).as<float>(), write(rstd).as<float>()},
                    torch_threads());
  return {y, mean, rstd, sum};
}

ThreeTensors add_layer_norm_gradients(const Call& call, const args::AddLayerNormBackward& a) {
  const at::ScalarType dtype = check_add_layer_norm(call, a.x1, a.x2, a.gamma);
  const int64_t first = a.x1.dim() - a.gamma.dim();
  check_per_row(call, a.rstd, a.x1, first);
  check_per_row(call, a.mean, a.x1, first);
  for (const Argument* gradient : {&a.dy_opt, &a.dsum_opt}) {
    if (gradient->defined()) call.check_like(*gradient, a.x1.sym_sizes(), dtype);
  }
  const Tensor dx = call.empty(a.x1.sym_sizes(), dtype);
  const Tensor dgamma = call.empty(a.gamma.sym_sizes(), at::kFloat);
  const Tensor dbeta = call.empty_like(dgamma);
  if (call.is_meta()) return {dx, dgamma, dbeta};
  const Tensor dy = a.dy_opt.defined() ? Tensor(a.dy_opt)
                                       : call.empty(a.gamma.sizes(), dtype).zero_().expand_as(a.x1);
  kernels::row_norm_backward(Operands(a.x1.to(dtype), a.x2.to(dtype), a.gamma).layer_norm(),
                             {.dy = RowView(dy, first).rows(),
                              .dsum = RowView(a.dsum_opt, first).rows(),
                              .mean = Float32Array(a.mean).data(),
                              .rstd = Float32Array(a.rstd).data(),
                              .dx = write(dx),
                              .dgamma = write(dgamma).as<float>(),
                              .dbeta = write(dbeta).as<float>()},
                             torch_threads());
  return {dx, dgamma, dbeta};
}

FourTensors add_layer_norm_backward(const Call& call, const args::AddLayerNormBackward& a) {
  const auto [dx, dgamma, dbeta] = add_layer_norm_gradients(call, a);
  return {dx, dx.clone(), dgamma, dbeta};
}

ThreeTensors deep_norm(const Call& call, const args::DeepNorm& a) {
  call.check_like(a.gx, a.x);
  const int64_t first = check_gamma(call, a.gamma, a.x);
  call.check_shape(a.beta, a.gamma.sym_sizes());
  const Tensor mean = per_row(call, a.x, first, a.gamma.dim());
  const Tensor rstd = call.empty_like(mean);
  if (call.is_meta()) return {mean, rstd, call.empty_like(a.x)};
  const Tensor y = call.empty(a.x.sizes(), at::kFloat);
  kernels::row_norm(Operands(a.x.to(at::kFloat).mul(a.alpha).add_(a.gx), {}, a.gamma).layer_norm(),
                    Float32Array(a.beta).data(), a.epsilon,
                    {write(y), {}, write(mean).as<float>(), write(rstd).as<float>()},
                    torch_threads());
  return {mean, rstd, rounded_like(y, a.x)};
}

FourTensors deep_norm_backward(const Call& call, const args::DeepNormBackward& a) {
  call.check_like(a.gx, a.x);
  call.check_like(a.dy, a.x);
  const int64_t first = check_gamma(call, a.gamma, a.x);
  check_per_row(call, a.mean, a.x, first);
  check_per_row(call, a.rstd, a.x, first);
  if (call.is_meta()) {
    const Tensor dgamma = call.empty(a.gamma.sym_sizes(), at::kFloat);
    return {call.empty_like(a.x), call.empty_like(a.x), call.empty_like(dgamma), dgamma};
  }
  const auto [dsum, dgamma, dbeta] = layer_norm_gradients(
      a.dy, a.x.to(at::kFloat).mul(a.alpha).add_(a.gx), a.gamma, a.mean, a.rstd);
  return {rounded_like(dsum * a.alpha, a.x), rounded_like(dsum, a.x), dbeta, dgamma};
}

ThreeTensors layernorm_grad(const Call& call, const args::LayernormGrad& a) {
  const int64_t first = check_normalized_shape(call, a.normalized_shape, a.input);
  const c10::SymIntArrayRef shape = a.input.sym_sizes().slice(first);
  call.check_like(a.grad_out, a.input);
  if (a.weight.defined()) call.check_shape(a.weight, shape);
  for (const Argument* values : {&a.mean, &a.variance}) {
    check_per_row(call, {values->name, values->to(at::kFloat)}, a.input, first);
  }
  const Tensor gamma = a.weight.defined() ? Tensor(a.weight) : a.input.new_ones_symint(shape);
  if (call.is_meta()) {
    return {call.empty_like(a.input), call.empty_like(gamma), call.empty_like(gamma)};
  }
  constexpr double kEpsilon = 1e-5;  // The operator has no argument for it.
  const auto [dx, dgamma, dbeta] = layer_norm_gradients(
      a.grad_out, a.input, gamma, a.mean, (a.variance.to(at::kFloat) + kEpsilon).rsqrt());
  return {rounded_like(dx, a.input), rounded_like(dgamma, gamma), rounded_like(dbeta, gamma)};
}

Tensor layer_norm_eval(const Call& call, const args::LayerNormEval& a) {
  const int64_t first = check_normalized_shape(call, a.normalized_shape, a.input);
  const c10::SymIntArrayRef shape = a.input.sym_sizes().slice(first);
  for (const Argument& values : call.inputs().slice(1)) {
    // The card takes parameters of any shape, by their elements.
    if (values.sym_numel() != c10::multiply_integers(shape)) call.check_shape(values, shape);
  }
  Tensor y = call.empty_like(a.input);
  if (call.is_meta()) return y;
  const auto or_filled = [&](const Tensor& values, float fill) {
    return values.defined() ? values.reshape(a.normalized_shape)
                            : call.empty(a.normalized_shape, at::kFloat).fill_(fill);
  };
  const Tensor mean = per_row(call, a.input, first, 0);
  const Tensor rstd = call.empty_like(mean);
  kernels::row_norm(Operands(a.input, {}, or_filled(a.weight, 1)).layer_norm(),
                    Float32Array(or_filled(a.bias, 0)).data(), a.eps,
                    {write(y), {}, write(mean).as<float>(), write(rstd).as<float>()},
                    torch_threads());
  return y;
}

}  // namespace foothill::ops::norm
