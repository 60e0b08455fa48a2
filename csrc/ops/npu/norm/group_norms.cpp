// Group norm fused with swish or SiLU.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>

#include "chips/rules/fused_layers.h"
#include "ops/framework/group_norm.h"
#include "ops/npu/norm/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::norm {
namespace {

void check_grouped(const Call& call, const Tensor& input, int64_t groups, const Tensor& weight,
                   const Tensor& bias) {
  check_batch_and_channels(call, input);
  check_groups(call, input, input.sym_size(1), groups, weight, bias);
}

void check_swish(const Call& call, const args::GroupNormSwish& a) {
  check_grouped(call, a.input, a.num_groups, a.weight, a.bias);
  for (const Argument* parameter : {&a.weight, &a.bias}) {
    if (parameter->scalar_type() == a.input.scalar_type()) continue;
    call.refuse(chips::rules::kGroupNormSwishDtypes, parameter->name, " in ",
                dtype_name(parameter->scalar_type()), " for ", dtype_name(a.input.scalar_type()));
  }
}

Tensor meta_like(const Tensor& input) {
  return at::empty_like(input, input.suggest_memory_format());
}

ThreeTensors run_fused(const Call& call, const Tensor& input, int64_t groups, const Tensor& weight,
                       const Tensor& bias, double eps, double swish_scale,
                       at::ScalarType saved_dtype) {
  if (input.is_meta()) {
    const std::array<c10::SymInt, 2> saved{input.sym_size(0), groups};
    return {meta_like(input), call.empty(saved, saved_dtype), call.empty(saved, saved_dtype)};
  }
  return normalize_groups(call, GroupLayout(input, groups, swish_scale), input, weight, bias, eps,
                          saved_dtype);
}

}  // namespace

ThreeTensors group_norm_swish(const Call& call, const args::GroupNormSwish& a) {
  check_swish(call, a);
  return run_fused(call, a.input, a.num_groups, a.weight, a.bias, a.eps.value_or(1e-5),
                   a.swish_scale.value_or(1), a.weight.scalar_type());
}

ThreeTensors group_norm_swish_grad(const Call& call, const args::GroupNormSwish& a) {
  check_swish(call, a);
  check_output_gradient(call, a.grad, a.input);
  check_group_statistics(call, a.input, a.input.sym_size(0), a.num_groups, a.mean, a.rstd);
  const c10::ArrayRef<bool> mask = a.grad_input_mask;
  call.check(mask.size() == 3, kOpsParam, "grad_input_mask must have 3 entries, but has ",
             mask.size());
  const c10::SymInt channels = a.input.sym_size(1) / a.num_groups;
  call.refuse_unless(channels <= 4000, chips::rules::kGroupNormSwishWideGroup, channels);
  if (call.is_meta()) return {meta_like(a.input), meta_like(a.weight), meta_like(a.bias)};
  const Gradients gradients =
      group_gradients(call, GroupLayout(a.input, a.num_groups, a.swish_scale.value_or(1)), a.grad,
                      a.input, a.weight, a.bias, a.mean, a.rstd, {true, mask[1], mask[2]});
  const auto like = [](const Tensor& parameter, const Tensor& gradient) {
    return gradient.defined() ? gradient.to(parameter.scalar_type()) : at::zeros_like(parameter);
  };
  return {gradients.input, like(a.weight, gradients.weight), like(a.bias, gradients.bias)};
}

ThreeTensors group_norm_silu(const Call& call, const args::GroupNormSilu& a) {
  check_grouped(call, a.input, a.group, a.weight, a.bias);
  const auto dtype_or = [](const Tensor& tensor, at::ScalarType absent) {
    return tensor.defined() ? tensor.scalar_type() : absent;
  };
  const at::ScalarType dtype = a.input.scalar_type();
  const at::ScalarType parameters = dtype_or(a.weight, dtype_or(a.bias, dtype));
  const bool promotes = runtime::supports(chips::kPromotedSiluStatistics);
  return run_fused(call, a.input, a.group, a.weight, a.bias, a.eps, 1,
                   promotes ? at::promote_types(dtype, parameters) : dtype);
}

}  // namespace foothill::ops::norm
