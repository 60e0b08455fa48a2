// Group norm and its gradient, alone and fused with swish or SiLU.
#include "kernels/norm/group_norm.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_group_norm_backward_ops.h>
#include <ATen/ops/native_group_norm_ops.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/safe_numerics.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "delegate/delegate.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/define.h"
#include "ops/framework/normalization.h"
#include "runtime/machine.h"
#include "runtime/report/findings.h"
#include "runtime/torch_versions.h"

namespace foothill::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::ScalarType dtype_or(const OptionalTensor& tensor, at::ScalarType absent) {
  return tensor.has_value() && tensor->defined() ? tensor->scalar_type() : absent;
}

void check_groups(const Call& call, const Tensor& input, const c10::SymInt& channels,
                  int64_t groups, const OptionalTensor& weight, const OptionalTensor& bias) {
  call.require_arithmetic(input.scalar_type());
  call.check(groups > 0, kOpsValue, "the number of groups must be positive, but got ", groups);
  call.check(channels % groups == 0, kOpsParam, "the number of groups (", groups,
             ") must divide the number of channels (", channels, ")");
  check_per_channel(call, {"weight", weight}, input, channels);
  check_per_channel(call, {"bias", bias}, input, channels);
}

void check_rank(const Call& call, const Tensor& input) {
  call.check(input.dim() >= 2, kOpsParam,
             "input must have a batch and a channel dimension, but got shape ", input.sym_sizes());
}

void check_eps(const Call& call, double eps) {
  call.refuse_unless(eps > 0, kOpsValue, "eps must be positive, but got ", eps);
}

void check_saved(const Call& call, const Tensor& input, const c10::SymInt& batch, int64_t groups,
                 const Tensor& mean, const Tensor& rstd) {
  call.check(mean.defined() && rstd.defined(), kOpsParam, "mean and rstd must be given");
  for (const auto& [name, values] : {Argument("mean", mean), Argument("rstd", rstd)}) {
    // Dividing, because batch * groups can overflow when there are no channels.
    const c10::SymInt count = values->sym_numel();
    call.check(count % groups == 0 && count / groups == batch, kOpsParam, name,
               " must have one value for each of ", batch, " samples and ", groups,
               " groups, but got shape ", values->sym_sizes());
    check_mixes_with(call, name, *values, input);
  }
}

// How the kernels see an input.
struct Layout {
  Layout(const Tensor& input, int64_t batch, int64_t channels, int64_t groups)
      : format(input.size(0) == batch && input.size(1) == channels ? input.suggest_memory_format()
                                                                   : at::MemoryFormat::Contiguous),
        norm{batch, channels, input.numel() == 0 ? 0 : input.numel() / (batch * channels), groups,
             format != at::MemoryFormat::Contiguous} {}

  Layout(const Tensor& input, int64_t groups, double swish_scale)
      : Layout(input, input.size(0), input.size(1), groups) {
    norm.swish_scale = static_cast<float>(swish_scale);
  }

  at::MemoryFormat format;
  kernels::GroupNorm norm;
};

ThreeTensors normalize_groups(const Call& call, Layout layout, const Tensor& input,
                              const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                              at::ScalarType saved_dtype) {
  const Tensor x = input.contiguous(layout.format);
  const Tensor y = empty_like(call, x, layout.format);
  const Tensor mean = call.empty({layout.norm.batch, layout.norm.groups}, at::kFloat);
  const Tensor rstd = call.empty(mean.sizes(), at::kFloat);
  if (x.numel() == 0) {
    mean.zero_();
    rstd.fill_(std::numeric_limits<float>::quiet_NaN());
  } else {
    const Float32Array weights(weight);
    const Float32Array biases(bias);
    layout.norm.weight = weights.data();
    layout.norm.bias = biases.data();
    kernels::group_norm(layout.norm, eps, read(x), write(y), write(mean).as<float>(),
                        write(rstd).as<float>(), torch_threads());
  }
  return {y, mean.to(saved_dtype), rstd.to(saved_dtype)};
}

Gradients run_backward(const Call& call, Layout layout, const Tensor& grad_out, const Tensor& input,
                       const OptionalTensor& weight, const OptionalTensor& bias, const Tensor& mean,
                       const Tensor& rstd, GradientMask mask) {
  const Tensor x = input.contiguous(layout.format);
  Gradients gradients(call, x, layout.format, layout.norm.channels, mask);
  if (x.numel() == 0) return gradients;
  const Float32Array weights(weight);
  const Float32Array biases(bias);
  layout.norm.weight = weights.data();
  layout.norm.bias = biases.data();
  kernels::group_norm_backward(layout.norm, read(grad_out.contiguous(layout.format)), read(x),
                               Float32Array(mean).data(), Float32Array(rstd).data(),
                               gradients.buffers(), torch_threads());
  return gradients;
}

// PyTorch's operators.

Layout checked_layout(const Call& call, const Tensor& input, int64_t batch, int64_t channels,
                      int64_t positions, int64_t groups, const OptionalTensor& weight,
                      const OptionalTensor& bias) {
  check_rank(call, input);
  call.check_dtype("input", input, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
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
  call.choose(Kernels::kBoth);
  const Layout layout =
      checked_layout(call, input, batch, channels, positions, groups, weight, bias);
  check_eps(call, eps);
  const auto [y, mean, rstd] =
      input.scalar_type() == at::kDouble && input.numel() != 0
          ? delegate::call<at::_ops::native_group_norm>(input.contiguous(layout.format),
                                                        dense(weight), dense(bias), batch, channels,
                                                        positions, groups, eps)
          : normalize_groups(call, layout, input, weight, bias, eps, input.scalar_type());
  return {runtime::kGroupNormKeepsLayout ? y : y.contiguous(), mean, rstd};
}

void record_backward_defects(const Call& call, Generation generation, bool has_weight,
                             GradientMask mask) {
  constexpr auto kDefect = runtime::FindingKind::kUpstreamDefect;
  if (generation == Generation::kAclop && !mask[0]) {
    runtime::record_finding(kDefect, call.op(),
                            "the aclop kernel fails unless the input needs a gradient",
                            "Call requires_grad_() on the input.");
  } else if (generation == Generation::kAclnn && !has_weight && (mask[1] || mask[2])) {
    runtime::record_finding(kDefect, call.op(),
                            "the aclnn kernel cannot give parameter gradients without a weight",
                            "Pass a weight of ones.");
  }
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
  const Generation generation = call.choose(Kernels::kBoth);
  const Layout layout = checked_layout(call, input, batch, channels, positions, groups, weight, {});
  check_output_gradient(call, "grad_out", grad_out, input);
  check_saved(call, input, batch, groups, mean, rstd);
  record_backward_defects(call, generation, given(weight), output_mask);
  if (input.scalar_type() == at::kDouble && input.numel() != 0) {
    return delegate::call<at::_ops::native_group_norm_backward>(
        grad_out.contiguous(layout.format), input.contiguous(layout.format), mean.contiguous(),
        rstd.contiguous(), given(weight) ? dense(weight) : input.new_ones({channels}), batch,
        channels, positions, groups, output_mask);
  }
  const Gradients gradients =
      run_backward(call, layout, grad_out, input, weight, {}, mean, rstd, output_mask);
  const at::ScalarType dtype = dtype_or(weight, input.scalar_type());
  return {gradients.input, output_mask[1] ? gradients.weight.to(dtype) : Tensor(),
          output_mask[2] ? gradients.bias.to(dtype) : Tensor()};
}

// Ascend's operators. Each serves as its own Meta kernel.

void check_fused(const Call& call, const chips::Capability& capability, const Tensor& input,
                 int64_t groups, const OptionalTensor& weight, const OptionalTensor& bias) {
  call.require(capability);
  call.choose(Kernels::kAclnnOnly);
  check_rank(call, input);
  call.refuse_unless(input.dim() <= 8, kOpsParam, "input must have at most 8 dimensions, but got ",
                     input.dim());
  call.check_dtype("input", input, {at::kFloat, at::kHalf, at::kBFloat16});
  check_groups(call, input, input.sym_size(1), groups, weight, bias);
}

void check_swish(const Call& call, const Tensor& input, int64_t groups, const Tensor& weight,
                 const Tensor& bias) {
  call.check(weight.defined() && bias.defined(), kOpsParam, "weight and bias must be given");
  check_fused(call, chips::kGroupNormSwish, input, groups, weight, bias);
  for (const auto& [name, values] : {Argument("weight", weight), Argument("bias", bias)}) {
    call.refuse_unless(values->scalar_type() == input.scalar_type(), kOpsType, name,
                       " must have the input's dtype, ", dtype_name(input.scalar_type()),
                       ", but got ", dtype_name(values->scalar_type()));
  }
}

Tensor meta_like(const Tensor& input) {
  return at::empty_like(input, input.suggest_memory_format());
}

ThreeTensors run_fused(const Call& call, const Tensor& input, int64_t groups,
                       const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                       double swish_scale, at::ScalarType saved_dtype) {
  if (input.is_meta()) {
    const std::array<c10::SymInt, 2> saved{input.sym_size(0), groups};
    return {meta_like(input), call.empty(saved, saved_dtype), call.empty(saved, saved_dtype)};
  }
  return normalize_groups(call, Layout(input, groups, swish_scale), input, weight, bias, eps,
                          saved_dtype);
}

ThreeTensors group_norm_swish(const Tensor& input, int64_t groups, const Tensor& weight,
                              const Tensor& bias, std::optional<double> eps,
                              std::optional<double> swish_scale) {
  const Call call("npu_group_norm_swish", {{"input", input}, {"weight", weight}, {"bias", bias}});
  check_swish(call, input, groups, weight, bias);
  return run_fused(call, input, groups, weight, bias, eps.value_or(1e-5), swish_scale.value_or(1),
                   weight.scalar_type());
}

// All three results always exist. The mask only lets the parameters' be left as zeros.
ThreeTensors group_norm_swish_grad(const Tensor& grad, const Tensor& input, int64_t groups,
                                   const Tensor& weight, const Tensor& bias, const Tensor& mean,
                                   const Tensor& rstd, GradientMask mask,
                                   std::optional<double> swish_scale) {
  const Call call("npu_group_norm_swish_grad", {{"input", input},
                                                {"grad", grad},
                                                {"weight", weight},
                                                {"bias", bias},
                                                {"mean", mean},
                                                {"rstd", rstd}});
  check_swish(call, input, groups, weight, bias);
  check_output_gradient(call, "grad", grad, input);
  check_saved(call, input, input.sym_size(0), groups, mean, rstd);
  call.refuse_unless(input.sym_size(1) / groups <= 4000, kOpsParam,
                     "a group may have at most 4000 channels, but got ",
                     input.sym_size(1) / groups);
  if (input.is_meta()) return {meta_like(input), meta_like(weight), meta_like(bias)};
  const Gradients gradients =
      run_backward(call, Layout(input, groups, swish_scale.value_or(1)), grad, input, weight, bias,
                   mean, rstd, {true, mask[1], mask[2]});
  const auto like = [](const Tensor& parameter, const Tensor& gradient) {
    return gradient.defined() ? gradient.to(parameter.scalar_type()) : at::zeros_like(parameter);
  };
  return {gradients.input, like(weight, gradients.weight), like(bias, gradients.bias)};
}

ThreeTensors group_norm_silu(const Tensor& input, const OptionalTensor& weight,
                             const OptionalTensor& bias, int64_t groups, double eps) {
  const Call call("npu_group_norm_silu", {{"input", input}, {"weight", weight}, {"bias", bias}});
  check_fused(call, chips::kGroupNormSilu, input, groups, weight, bias);
  check_eps(call, eps);
  call.refuse_unless(input.sym_numel() != 0, kOpsParam,
                     "input must have no empty dimension, but got shape ", input.sym_sizes());
  const at::ScalarType dtype = input.scalar_type();
  const at::ScalarType parameters = dtype_or(weight, dtype_or(bias, dtype));
  const at::ScalarType bias_dtype = dtype_or(bias, parameters);
  call.refuse_unless(parameters == dtype || parameters == at::kFloat, kOpsType,
                     "weight and bias must be float32 or have the input's dtype, ",
                     dtype_name(dtype), ", but got ", dtype_name(parameters));
  call.refuse_unless(bias_dtype == parameters, kOpsType, "bias must have the weight's dtype, ",
                     dtype_name(parameters), ", but got ", dtype_name(bias_dtype));
  const bool promotes = runtime::supports(chips::kPromotedSiluStatistics);
  return run_fused(call, input, groups, weight, bias, eps, 1,
                   promotes ? at::promote_types(dtype, parameters) : dtype);
}

struct NpuGroupNormSwish : torch::autograd::Function<NpuGroupNormSwish> {
  static variable_list forward(AutogradContext* context, const Tensor& input, int64_t groups,
                               const Tensor& weight, const Tensor& bias, std::optional<double> eps,
                               std::optional<double> swish_scale) {
    static const auto op = find_operator<decltype(group_norm_swish)>("npu::npu_group_norm_swish");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [y, mean, rstd] = op.call(input, groups, weight, bias, eps, swish_scale);
    context->save_for_backward({input, weight, bias, mean, rstd});
    context->saved_data["groups"] = groups;
    context->saved_data["swish_scale"] = swish_scale;
    context->mark_non_differentiable({mean, rstd});
    context->set_materialize_grads(false);
    return {y, mean, rstd};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    static const auto op =
        find_operator<decltype(group_norm_swish_grad)>("npu::npu_group_norm_swish_grad");
    if (!gradients[0].defined()) return variable_list(6);
    const variable_list saved = context->get_saved_variables();
    const auto [input, weight, bias] = op.call(
        gradients[0], saved[0], context->saved_data["groups"].toInt(), saved[1], saved[2], saved[3],
        saved[4], {true, context->needs_input_grad(1), context->needs_input_grad(2)},
        context->saved_data["swish_scale"].toOptional<double>());
    return {input, Tensor(), weight, bias, Tensor(), Tensor()};
  }
};

ThreeTensors swish_with_autograd(const Tensor& input, int64_t groups, const Tensor& weight,
                                 const Tensor& bias, std::optional<double> eps,
                                 std::optional<double> swish_scale) {
  const variable_list results =
      NpuGroupNormSwish::apply(input, groups, weight, bias, eps, swish_scale);
  return {results[0], results[1], results[2]};
}

void register_fused(torch::Library& m) {
  m.impl("npu_group_norm_swish", TORCH_FN(group_norm_swish));
  m.impl("npu_group_norm_swish_grad", TORCH_FN(group_norm_swish_grad));
  m.impl("npu_group_norm_silu", TORCH_FN(group_norm_silu));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_group_norm", TORCH_FN(group_norm));
  m.impl("native_group_norm_backward", TORCH_FN(group_norm_backward));
}

TORCH_LIBRARY_FRAGMENT(npu, m) {
  m.def(
      "npu_group_norm_swish(Tensor input, int num_groups, Tensor weight, Tensor bias, "
      "float? eps=1e-5, float? swish_scale=1.0) -> (Tensor, Tensor, Tensor)");
  m.def(
      "npu_group_norm_swish_grad(Tensor grad, Tensor input, int num_groups, Tensor weight, "
      "Tensor bias, Tensor mean, Tensor rstd, bool[3] grad_input_mask, float? swish_scale=1.0) "
      "-> (Tensor, Tensor, Tensor)");
  m.def(
      "npu_group_norm_silu(Tensor input, Tensor? weight, Tensor? bias, int group, "
      "float eps=0.00001) -> (Tensor, Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(npu, PrivateUse1, m) {
  register_fused(m);
}

TORCH_LIBRARY_IMPL(npu, Meta, m) {
  register_fused(m);
}

TORCH_LIBRARY_IMPL(npu, Autograd, m) {
  m.impl("npu_group_norm_swish", TORCH_FN(swish_with_autograd));
  m.impl("npu_group_norm_swish_grad", torch::autograd::autogradNotImplementedFallback());
  m.impl("npu_group_norm_silu", torch::autograd::autogradNotImplementedFallback());
}

}  // namespace foothill::ops
