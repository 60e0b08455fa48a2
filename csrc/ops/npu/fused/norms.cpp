// RMS norm and layer norm, alone and fused with a residual addition.
//
// Source: their manual pages in Ascend/op-plugin.
#include "kernels/norm/row_norm.h"
#include "ops/framework/float32_array.h"
#include "ops/framework/gradient.h"
#include "ops/framework/operands.h"

namespace foothill::ops::fused {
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
  check_float(call, "gamma", gamma);
  return check_trailing(call, "the shape of gamma", gamma.sym_sizes(), x);
}

// A float32 value for each row, followed by `ones` dimensions of size 1.
Tensor per_row(const Call& call, const Tensor& x, int64_t first, int64_t ones) {
  c10::SymDimVector sizes(x.sym_sizes().slice(0, first));
  sizes.append(ones, 1);
  return call.empty(sizes, at::kFloat);
}

void check_per_row(const Call& call, std::string_view name, const Tensor& values, const Tensor& x,
                   int64_t first) {
  check_given(call, name, values);
  call.check_dtype(name, values, {at::kFloat});
  const c10::SymIntArrayRef leading = x.sym_sizes().slice(0, first);
  call.check(values.sym_numel() == c10::multiply_integers(leading), kOpsParam, name,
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
  const Tensor y = result_like(call, x);
  const Tensor rstd = per_row(call, x, x.dim() - gamma.dim(), gamma.dim());
  const Tensor sum = addend.defined() ? result_like(call, x) : Tensor();
  if (!x.is_meta()) {
    kernels::row_norm(Operands(x, addend, gamma, gamma_offset).rms_norm(), nullptr, epsilon,
                      {.y = write(y), .sum = write(sum), .rstd = write(rstd).as<float>()},
                      torch_threads());
  }
  return {y, rstd, sum};
}

int64_t check_rms_norm(const Call& call, const Tensor& x, const Tensor& gamma) {
  call.require(chips::kFusedPointwise);
  call.choose(Kernels::kBoth);
  check_input(call, "self", x);
  const int64_t first = check_gamma(call, gamma, x);
  if (gamma.scalar_type() == at::kFloat && x.scalar_type() != at::kFloat) {
    call.require(chips::kFloat32Gamma);
  } else {
    refuse_other_dtype(call, "gamma", gamma, x.scalar_type());
  }
  if (has_known_sizes(call) && x.size(-1) * x.element_size() < 32) {
    call.require(chips::kShortNormRows);
  }
  return first;
}

TwoTensors rms_norm(const Tensor& x, const Tensor& gamma, double epsilon) {
  const Call call("npu_rms_norm", {{"self", x}, {"gamma", gamma}});
  check_rms_norm(call, x, gamma);
  const auto [y, rstd, sum] = run_rms_norm(call, x, {}, gamma, epsilon);
  return {y, rstd};
}

TwoTensors rms_norm_backward(const Tensor& dy, const Tensor& x, const Tensor& gamma,
                             const Tensor& rstd) {
  const Call call("npu_rms_norm_backward",
                  {{"self", x}, {"dy", dy}, {"gamma", gamma}, {"rstd", rstd}});
  const int64_t first = check_rms_norm(call, x, gamma);
  check_like(call, "dy", dy, x.sym_sizes(), x.scalar_type());
  check_per_row(call, "rstd", rstd, x, first);
  const Tensor dx = result_like(call, x);
  const Tensor dgamma = call.empty(gamma.sym_sizes(), at::kFloat);
  if (!x.is_meta()) {
    kernels::row_norm_backward(Operands(x, {}, gamma).rms_norm(),
                               {.dy = RowView(dy, first).rows(),
                                .rstd = Float32Array(rstd).data(),
                                .dx = write(dx),
                                .dgamma = write(dgamma).as<float>()},
                               torch_threads());
  }
  return {dx, dgamma};
}

TwoTensors rms_norm_with_autograd(const Tensor& x, const Tensor& gamma, double epsilon) {
  const auto [y, rstd] = below_autograd<rms_norm>("npu::npu_rms_norm", x, gamma, epsilon);
  set_backward(y, {x, gamma}, {"npu::npu_rms_norm_backward", {x, gamma, rstd}});
  return {y, rstd};
}

ThreeTensors add_rms_norm(const Tensor& x1, const Tensor& x2, const Tensor& gamma, double epsilon) {
  const Call call("npu_add_rms_norm", {{"x1", x1}, {"x2", x2}, {"gamma", gamma}});
  call.require(chips::kAddRmsNorm);
  call.choose(Kernels::kBoth);
  check_input(call, "x1", x1);
  check_like(call, "x2", x2, x1.sym_sizes(), x1.scalar_type());
  check_gamma(call, gamma, x1);
  refuse_other_dtype(call, "gamma", gamma, x1.scalar_type());
  refuse_empty(call, "x1", x1);
  return run_rms_norm(call, x1, x2, gamma, epsilon);
}

TwoTensors gemma_rms_norm(const Tensor& x, const Tensor& gamma, double epsilon) {
  const Call call("npu_gemma_rms_norm", {{"self", x}, {"gamma", gamma}});
  call.require(chips::kGemmaRmsNorm);
  call.choose(Kernels::kAclnnOnly);
  check_input(call, "self", x);
  check_gamma(call, gamma, x);
  refuse_other_dtype(call, "gamma", gamma, x.scalar_type());
  refuse_empty(call, "self", x);
  for (const auto& [name, tensor] : call.inputs()) {
    call.refuse_unless(tensor->is_meta() || tensor->is_contiguous(), kOpsParam, name,
                       " must be contiguous, but got strides ", tensor->sym_strides());
  }
  const auto [y, rstd, sum] = run_rms_norm(call, x, {}, gamma, epsilon, /*gamma_offset=*/1);
  return {y, rstd};
}

// Returns the dtype of the results.
at::ScalarType check_add_layer_norm(const Call& call, const Tensor& x1, const Tensor& x2,
                                    const Tensor& gamma) {
  call.choose(Kernels::kBoth);
  check_input(call, "x1", x1);
  check_float(call, "x2", x2);
  check_shape(call, "x2", x2, x1.sym_sizes());
  check_gamma(call, gamma, x1);
  return x1.scalar_type() == x2.scalar_type() ? x1.scalar_type() : at::kFloat;
}

Tensor in_dtype(const Tensor& tensor, at::ScalarType dtype) {
  return !tensor.defined() || tensor.scalar_type() == dtype ? tensor : tensor.to(dtype);
}

// The card allocates the sum whatever `additional_output` says, so here it is always filled.
FourTensors add_layer_norm(const Tensor& x1, const Tensor& x2, const Tensor& gamma,
                           const Tensor& beta, double epsilon, bool /*additional_output*/) {
  const Call call("npu_add_layer_norm", {{"x1", x1}, {"x2", x2}, {"gamma", gamma}, {"beta", beta}});
  const at::ScalarType dtype = check_add_layer_norm(call, x1, x2, gamma);
  check_float(call, "beta", beta);
  check_shape(call, "beta", beta, gamma.sym_sizes());
  const Tensor y = call.empty(x1.sym_sizes(), dtype);
  const Tensor sum = result_like(call, y);
  const Tensor mean = per_row(call, x1, x1.dim() - gamma.dim(), 1);
  const Tensor rstd = result_like(call, mean);
  if (!x1.is_meta()) {
    kernels::row_norm(Operands(in_dtype(x1, dtype), in_dtype(x2, dtype), gamma).layer_norm(),
                      Float32Array(beta).data(), epsilon,
                      {write(y), write(sum), write(mean).as<float>(), write(rstd).as<float>()},
                      torch_threads());
  }
  return {y, mean, rstd, sum};
}

// The gradient of both inputs, and those of gamma and beta.
ThreeTensors add_layer_norm_gradients(const OptionalTensor& dy, const Tensor& x1, const Tensor& x2,
                                      const Tensor& rstd, const Tensor& mean, const Tensor& gamma,
                                      const OptionalTensor& dsum) {
  const Call call("npu_add_layer_norm_backward", {{"x1", x1},
                                                  {"x2", x2},
                                                  {"dy_opt", dy},
                                                  {"rstd", rstd},
                                                  {"mean", mean},
                                                  {"gamma", gamma},
                                                  {"dsum_opt", dsum}});
  const at::ScalarType dtype = check_add_layer_norm(call, x1, x2, gamma);
  const int64_t first = x1.dim() - gamma.dim();
  check_per_row(call, "rstd", rstd, x1, first);
  check_per_row(call, "mean", mean, x1, first);
  for (const auto& [name, gradient] : {Argument("dy_opt", dy), Argument("dsum_opt", dsum)}) {
    if (gradient != nullptr) check_like(call, name, *gradient, x1.sym_sizes(), dtype);
  }
  const Tensor dx = call.empty(x1.sym_sizes(), dtype);
  const Tensor dgamma = call.empty(gamma.sym_sizes(), at::kFloat);
  const Tensor dbeta = result_like(call, dgamma);
  if (x1.is_meta()) return {dx, dgamma, dbeta};
  const Tensor incoming =
      given(dy) ? dy.value_or(Tensor()) : call.empty(gamma.sizes(), dtype).zero_().expand_as(x1);
  kernels::row_norm_backward(Operands(in_dtype(x1, dtype), in_dtype(x2, dtype), gamma).layer_norm(),
                             {.dy = RowView(incoming, first).rows(),
                              .dsum = RowView(dsum.value_or(Tensor()), first).rows(),
                              .mean = Float32Array(mean).data(),
                              .rstd = Float32Array(rstd).data(),
                              .dx = write(dx),
                              .dgamma = write(dgamma).as<float>(),
                              .dbeta = write(dbeta).as<float>()},
                             torch_threads());
  return {dx, dgamma, dbeta};
}

FourTensors add_layer_norm_backward(const OptionalTensor& dy, const Tensor& x1, const Tensor& x2,
                                    const Tensor& rstd, const Tensor& mean, const Tensor& gamma,
                                    const OptionalTensor& dsum) {
  const auto [dx, dgamma, dbeta] = add_layer_norm_gradients(dy, x1, x2, rstd, mean, gamma, dsum);
  return {dx, dx.clone(), dgamma, dbeta};
}

FourTensors add_layer_norm_with_autograd(const Tensor& x1, const Tensor& x2, const Tensor& gamma,
                                         const Tensor& beta, double epsilon,
                                         bool additional_output) {
  const auto [y, mean, rstd, sum] = below_autograd<add_layer_norm>(
      "npu::npu_add_layer_norm", x1, x2, gamma, beta, epsilon, additional_output);
  set_backward({y, sum}, {x1, x2, gamma, beta},
               {.op = "foothill::npu_add_layer_norm_backward",
                .saved = {x1, x2, rstd, mean, gamma},
                .repeats_first = true});
  return {y, mean, rstd, sum};
}

Tensor layer_norm_eval(const Tensor& input, at::IntArrayRef normalized_shape,
                       const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  const Call call("npu_layer_norm_eval", {{"input", input}, {"weight", weight}, {"bias", bias}});
  call.require(chips::kFusedPointwise);
  call.choose(Kernels::kAclopOnly);
  check_input(call, "input", input);
  call.check(std::ranges::all_of(normalized_shape, [](int64_t size) { return size >= 0; }),
             kOpsParam, "normalized_shape cannot be negative, but got ", normalized_shape);
  const c10::SymIntArrayRef shape = c10::fromIntArrayRefSlow(normalized_shape);
  const int64_t first = check_trailing(call, "normalized_shape", shape, input);
  for (const auto& [name, values] : call.inputs().slice(1)) {
    check_float(call, name, *values);
    check_shape(call, name, *values, shape);
  }
  Tensor y = result_like(call, input);
  if (input.is_meta()) return y;
  const auto or_filled = [&](const OptionalTensor& values, float fill) {
    return given(values) ? values.value_or(Tensor())
                         : call.empty(normalized_shape, at::kFloat).fill_(fill);
  };
  const Tensor mean = per_row(call, input, first, 0);
  const Tensor rstd = result_like(call, mean);
  kernels::row_norm(Operands(input, {}, or_filled(weight, 1)).layer_norm(),
                    Float32Array(or_filled(bias, 0)).data(), eps,
                    {write(y), {}, write(mean).as<float>(), write(rstd).as<float>()},
                    torch_threads());
  return y;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_with_gradient<rms_norm, rms_norm_with_autograd>(
      m, "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)");
  define_for_inference<rms_norm_backward>(m,
                                          "npu_rms_norm_backward(Tensor dy, Tensor self, Tensor "
                                          "gamma, Tensor rstd) -> (Tensor, Tensor)");
  define_for_inference<add_rms_norm>(m,
                                     "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float "
                                     "epsilon=1e-06) -> (Tensor, Tensor, Tensor)");
  define_for_inference<gemma_rms_norm>(
      m, "npu_gemma_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)");
  define_with_gradient<add_layer_norm, add_layer_norm_with_autograd>(
      m,
      "npu_add_layer_norm(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, float epsilon=1e-05, "
      "bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)");
  define_for_inference<add_layer_norm_backward>(
      m,
      "npu_add_layer_norm_backward(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd, Tensor mean, "
      "Tensor gamma, Tensor? dsum_opt) -> (Tensor, Tensor, Tensor, Tensor)");
  define_for_inference<layer_norm_eval>(
      m,
      "npu_layer_norm_eval(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? "
      "bias=None, float eps=1e-05) -> Tensor");
}

// An operator's results may not be one tensor, but autograd can give one to two inputs.
TORCH_LIBRARY_FRAGMENT(foothill, m) {
  define_for_inference<add_layer_norm_gradients>(
      m,
      "npu_add_layer_norm_backward(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd, Tensor mean, "
      "Tensor gamma, Tensor? dsum_opt) -> (Tensor, Tensor, Tensor)");
}

}  // namespace foothill::ops::fused
