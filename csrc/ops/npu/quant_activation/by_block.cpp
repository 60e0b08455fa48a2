// SwiGLU and its gradient, followed by microscaling or by a scale for each group of rows.
#include <ATen/TensorOperators.h>
#include <c10/util/accumulate.h>

#include <cmath>

#include "ops/framework/block_scales.h"
#include "ops/framework/bounds.h"
#include "ops/framework/row_groups.h"
#include "ops/npu/quant_activation/operators.h"
#include "ops/npu/quant_activation/swiglu.h"

namespace foothill::ops::quant_activation {
namespace {

Microscaling microscaling_in(const Call& call, const args::DualAxis& a) {
  return microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg, a.dst_type_max);
}

FourTensors along_both_axes(const Call& call, const Tensor& values, const Argument& group_index,
                            const Microscaling& how) {
  const auto [y2, scales2] = mx_quantized_groups(call, values, group_index, how);
  const auto [y1, scales1] = mx_quantized(call, values, -1, how);
  return {y1, scales1, y2, scales2};
}

ClampedSwiglu limited_swiglu(double clamp_limit) {
  return {.limit = clamp_limit > 0 ? static_cast<float>(clamp_limit) : HUGE_VALF};
}

void check_row_weights(const Call& call, const Argument& weight, const Tensor& x) {
  if (!weight.defined()) return;
  const c10::SymIntArrayRef leading = x.sym_sizes().slice(0, x.dim() - 1);
  call.check(weight.sym_numel() == c10::multiply_integers(leading), kOpsParam,
             "weight must have one value for each of the ", leading, " rows, but has shape ",
             weight.sym_sizes());
}

Tensor as_rows(const Tensor& tensor) {
  return tensor.flatten(0, -2);
}

Tensor as_column(const Tensor& weight) {
  return weight.flatten().unsqueeze(1).to(at::kFloat);
}

}  // namespace

TwoTensors swiglu_mx_quant(const Call& call, const args::SwigluMxQuant& a) {
  const ClampedSwiglu form =
      swiglu_form(call, a.swiglu_mode, a.activate_left, a.clamp_limit, a.glu_alpha, a.glu_bias);
  const Microscaling how =
      microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg, a.max_dtype_value);
  check_axis(call, "axis", a.axis, a.x);
  RowGroups::count_in(call, a.group_index);
  if (a.group_index.defined() && a.axis != -1 && a.axis != a.x.dim() - 1) {
    runtime::not_implemented(
        "npu_swiglu_mx_quant with group_index along another axis than the last: no open source "
        "defines group_mode");
  }
  const Tensor values = swiglu_values(call, a.x, form, a.activate_dim);
  const auto [y, scales] = mx_quantized(call, values, a.axis, how);
  return {y, scales};
}

FourTensors swiglu_mx_quant_with_dual_axis(const Call& call, const args::DualAxis& a) {
  const Microscaling how = microscaling_in(call, a);
  return along_both_axes(call, swiglu_values(call, a.x, plain_swiglu(a.activate_left)),
                         a.group_index, how);
}

FourTensors swiglu_backward_mx_quant_with_dual_axis(const Call& call, const args::DualAxis& a) {
  const Microscaling how = microscaling_in(call, a);
  call.check_like(a.y_grad, halved_sizes(call, a.x), a.x.scalar_type());
  const Tensor dx =
      call.is_meta() ? Tensor(a.x) : swiglu_gradient(a.y_grad, a.x, plain_swiglu(a.activate_left));
  return along_both_axes(call, dx, a.group_index, how);
}

ThreeTensors swiglu_group_quant(const Call& call, const args::SwigluGroupQuant& a) {
  constexpr float kLeastMaximum = 1e-8F;
  if (a.quant_mode == 2) {
    runtime::not_implemented(
        "npu_swiglu_group_quant with quant_mode 2: no open source says how it applies scale");
  }
  const Encoding to = target_named(call, "dst_type", kHiFloat8Number);
  const float top = target_maximum(call, a.dst_type_max, to);
  const Tensor values = swiglu_values(call, a.x, limited_swiglu(a.clamp_limit));
  check_row_weights(call, a.weight, a.x);
  const Tensor scales =
      call.empty(c10::SymDimVector{RowGroups::count_in(call, a.group_index)}, at::kFloat);
  const Tensor origin = a.output_origin ? call.empty(values.sym_sizes(), a.x.scalar_type())
                                        : call.empty({0}, a.x.scalar_type());
  if (call.is_meta()) return {encoded(call, values, to), scales, origin};

  const Tensor rows = as_rows(values);
  const RowGroups groups(call, a.group_index, rows.size(0), RowGroups::kCounts);
  if (a.weight.defined()) rows.mul_(as_column(a.weight));
  if (a.output_origin) origin.copy_(values);
  scales.fill_(kLeastMaximum / top);
  for (int64_t group = 0; group < groups.count(); ++group) {
    const Tensor part = groups.slice(rows, group);
    if (part.numel() == 0) continue;
    part.div_(scales[group].copy_(part.abs().max().clamp_min(kLeastMaximum) / top));
  }
  rows.slice(0, groups.covered_rows()).zero_();
  return {encoded(call, values, to), scales, origin};
}

TwoTensors swiglu_group_quant_backward(const Call& call, const args::SwigluGroupQuantBackward& a) {
  const c10::SymDimVector sizes = halved_sizes(call, a.x);
  call.check_shape(a.grad_y, sizes);
  if (a.y_origin.defined()) call.check_shape(a.y_origin, sizes);
  check_row_weights(call, a.weight, a.x);
  RowGroups::count_in(call, a.group_index);
  const Tensor dx = call.empty_like(a.x);
  const Tensor dweight =
      a.weight.defined() ? call.empty_like(a.weight) : call.empty({0}, at::kFloat);
  if (call.is_meta()) return {dx, dweight};

  const Tensor x = as_rows(a.x);
  const int64_t counted =
      RowGroups(call, a.group_index, x.size(0), RowGroups::kCounts).covered_rows();
  const ClampedSwiglu form = limited_swiglu(a.clamp_limit);
  Tensor dy = as_rows(a.grad_y).to(at::kFloat);
  if (a.weight.defined()) {
    const Tensor y = a.y_origin.defined() ? as_rows(a.y_origin) : swiglu_values(call, x, form);
    dweight.view(-1).copy_((dy * y).sum(-1)).slice(0, counted).zero_();
    dy = dy * as_column(a.weight);
  }
  as_rows(dx).copy_(swiglu_gradient(dy, x, form)).slice(0, counted).zero_();
  return {dx, dweight};
}

}  // namespace foothill::ops::quant_activation
