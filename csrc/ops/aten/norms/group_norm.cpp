// Group norm and its gradient.
#include "ops/framework/group_norm.h"

#include <ATen/ops/native_group_norm_backward_ops.h>
#include <ATen/ops/native_group_norm_ops.h>
#include <c10/util/safe_numerics.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "chips/rules/layers.h"
#include "delegate/delegate.h"
#include "ops/framework/aten_rule.h"
#include "runtime/torch_versions.h"

namespace foothill::ops {
namespace {

void group_norm_rule(std::string_view op, const AtenArguments& arguments) {
  refuse_unless_positive_eps(arguments.call(op), arguments["eps"].toDouble());
}

const dispatch::RuleFor kGroupNormRule{"native_group_norm", aten_rule<group_norm_rule>};

// The older kernel stores the variance in the input's dtype, and then derives rstd from it.
void report_variance_overflow(const Call& call, const Tensor& rstd) {
  constexpr double kLargestHalf = 65504;
  if (rstd.scalar_type() == at::kHalf && call.generation() == Generation::kAclop &&
      rstd.lt(1 / std::sqrt(kLargestHalf)).any().item<bool>()) {
    call.record(chips::rules::kGroupNormHalfVariance);
  }
}

GroupLayout checked_layout(const Call& call, const Tensor& input, int64_t batch, int64_t channels,
                           int64_t positions, int64_t groups, const OptionalTensor& weight,
                           const OptionalTensor& bias) {
  check_batch_and_channels(call, input);
  call.check_dtype({"input", input}, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  const std::array sizes{batch, channels, positions};
  uint64_t elements = 0;
  call.check(std::ranges::min(sizes) >= 0 && !c10::safe_multiplies_u64(sizes, &elements) &&
                 std::cmp_equal(elements, input.numel()),
             kOpsParam, "N, C and HxW (", batch, ", ", channels, " and ", positions,
             ") must multiply to the number of elements of input, which has shape ", input.sizes());
  check_groups(call, input, channels, groups, weight, bias);
  return {input, batch, channels, groups};
}

ThreeTensors group_norm(const Tensor& input, const OptionalTensor& weight,
                        const OptionalTensor& bias, int64_t batch, int64_t channels,
                        int64_t positions, int64_t groups, double eps) {
  const Call call("native_group_norm", {{"input", input}, {"weight", weight}, {"bias", bias}});
  const GroupLayout layout =
      checked_layout(call, input, batch, channels, positions, groups, weight, bias);
  const auto [y, mean, rstd] =
      input.scalar_type() == at::kDouble && input.numel() != 0
          ? delegate::call<at::_ops::native_group_norm>(input.contiguous(layout.format),
                                                        dense(weight), dense(bias), batch, channels,
                                                        positions, groups, eps)
          : normalize_groups(call, layout, input, weight, bias, eps, input.scalar_type());
  report_variance_overflow(call, rstd);
  return {runtime::kGroupNormKeepsLayout ? y : y.contiguous(), mean, rstd};
}

ThreeTensors group_norm_backward(const Tensor& grad_out, const Tensor& input, const Tensor& mean,
                                 const Tensor& rstd, const OptionalTensor& weight, int64_t batch,
                                 int64_t channels, int64_t positions, int64_t groups,
                                 GradientMask output_mask) {
  const Call call("native_group_norm_backward", {{"input", input},
                                                 {"grad_out", grad_out},
                                                 {"mean", mean},
                                                 {"rstd", rstd},
                                                 {"weight", weight}});
  const GroupLayout layout =
      checked_layout(call, input, batch, channels, positions, groups, weight, {});
  check_output_gradient(call, {"grad_out", grad_out}, input);
  check_group_statistics(call, input, batch, groups, mean, rstd);
  if (input.scalar_type() == at::kDouble && input.numel() != 0) {
    return delegate::call<at::_ops::native_group_norm_backward>(
        grad_out.contiguous(layout.format), input.contiguous(layout.format), mean.contiguous(),
        rstd.contiguous(), given(weight) ? dense(weight) : input.new_ones({channels}), batch,
        channels, positions, groups, output_mask);
  }
  const Gradients gradients =
      group_gradients(call, layout, grad_out, input, weight, {}, mean, rstd, output_mask);
  const at::ScalarType dtype = (given(weight) ? or_undefined(weight) : input).scalar_type();
  return {gradients.input, output_mask[1] ? gradients.weight.to(dtype) : Tensor(),
          output_mask[2] ? gradients.bias.to(dtype) : Tensor()};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_group_norm", TORCH_FN(group_norm));
  m.impl("native_group_norm_backward", TORCH_FN(group_norm_backward));
}

}  // namespace foothill::ops
