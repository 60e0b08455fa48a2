// Layer norm with the card's dtypes: aclnn keeps the statistics and the parameters' gradients of a
// half-precision input in float32. PyTorch's kernel does the same when it has float32 parameters.
#include <ATen/core/Tensor.h>
#include <ATen/ops/native_layer_norm_backward_ops.h>
#include <ATen/ops/native_layer_norm_ops.h>
#include <torch/library.h>

#include "delegate/delegate.h"
#include "ops/framework/normalization.h"
#include "runtime/report/muting.h"

namespace foothill::ops {
namespace {

// Other mixes of dtypes are for PyTorch to judge.
bool is_all_half(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias) {
  const at::ScalarType dtype = input.scalar_type();
  const auto matches = [&](const Tensor& t) { return !t.defined() || t.scalar_type() == dtype; };
  return (dtype == at::kHalf || dtype == at::kBFloat16) && matches(or_undefined(weight)) &&
         matches(or_undefined(bias));
}

OptionalTensor float32_parameter(const OptionalTensor& parameter) {
  return given(parameter) ? or_undefined(parameter).to(at::kFloat) : parameter;
}

OptionalTensor float32_weight(const OptionalTensor& weight, const Tensor& input,
                              c10::SymIntArrayRef shape) {
  return given(weight) ? float32_parameter(weight) : input.new_ones_symint(shape, at::kFloat);
}

ThreeTensors layer_norm(const Tensor& input, c10::SymIntArrayRef shape,
                        const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  constexpr auto kStock = delegate::call<at::_ops::native_layer_norm>;
  const bool widens =
      is_all_half(input, weight, bias) &&
      Call("native_layer_norm", {{"input", input}, {"weight", weight}, {"bias", bias}})
              .generation() == Generation::kAclnn;
  if (!widens) return kStock(input, shape, weight, bias, eps);
  return kStock(input, shape, float32_weight(weight, input, shape), float32_parameter(bias), eps);
}

ThreeTensors layer_norm_backward(const Tensor& grad_out, const Tensor& input,
                                 c10::SymIntArrayRef shape, const Tensor& mean, const Tensor& rstd,
                                 const OptionalTensor& weight, const OptionalTensor& bias,
                                 GradientMask mask) {
  constexpr auto kStock = delegate::call<at::_ops::native_layer_norm_backward>;
  const bool is_mixed = c10::isReducedFloatingType(input.scalar_type()) && given(weight) &&
                        or_undefined(weight).scalar_type() == at::kFloat;
  if (!(is_mixed || is_all_half(input, weight, bias)) || mean.scalar_type() != at::kFloat) {
    return kStock(grad_out, input, shape, mean, rstd, weight, bias, mask);
  }
  // PyTorch's kernel would sum the parameters' gradients in the input's dtype.
  const at::ScalarType dtype = mask[1] || mask[2] ? at::kFloat : input.scalar_type();
  auto [grad_input, grad_weight, grad_bias] =
      kStock(grad_out.to(dtype), input.to(dtype), shape, mean, rstd,
             float32_weight(weight, input, shape), float32_parameter(bias), mask);
  if (grad_input.defined()) grad_input = grad_input.to(input.scalar_type());
  // Compiled code was traced with PyTorch's dtypes, and has no autograd to convert these.
  if (runtime::Muting::current() != nullptr && !is_mixed) {
    if (grad_weight.defined()) grad_weight = grad_weight.to(input.scalar_type());
    if (grad_bias.defined()) grad_bias = grad_bias.to(input.scalar_type());
  }
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_layer_norm", TORCH_FN(layer_norm));
  m.impl("native_layer_norm_backward", TORCH_FN(layer_norm_backward));
}

}  // namespace foothill::ops
