// The integers inside PyTorch's quantised tensors.
#include <ATen/TensorOperators.h>

#include <cmath>

#include "ops/framework/bounds.h"
#include "ops/framework/overlap.h"
#include "ops/npu/affine_quant/operators.h"

namespace foothill::ops::affine_quant {
namespace {

// The scales and the zero points take `shape`, in which they broadcast to the input.
void fill_codes(const Call& call, const args::Affine& a, c10::SymIntArrayRef shape) {
  call.check(a.dtype == at::kQInt8 || a.dtype == at::kQUInt8 || a.dtype == at::kQInt32, kOpsType,
             "dtype must be qint8, quint8 or qint32, but got ", dtype_name(a.dtype));
  call.check_like(a.result, a.inputs.sym_sizes(), c10::toUnderlying(a.dtype));
  const c10::SymInt count = c10::multiply_integers(shape);
  for (const Argument* values : {&a.scales, &a.zero_points}) {
    call.check(values->sym_numel() == count, kOpsParam, values->name, " must have ", count,
               " elements, but has shape ", values->sym_sizes());
  }
  check_apart(call, {a.result});
  if (call.is_meta()) return;
  const double codes = std::ldexp(1, 8 * static_cast<int>(a.result.element_size()));
  const double least = a.dtype == at::kQUInt8 ? 0 : -codes / 2;
  const Tensor steps = a.inputs.to(at::kFloat) / a.scales.to(at::kFloat).reshape_symint(shape);
  // float64 holds every int32.
  const Tensor shifted = steps.to(at::kDouble).add_(a.zero_points.reshape_symint(shape));
  a.result.copy_(shifted.round_().nan_to_num_().clamp_(least, least + codes - 1));
}

}  // namespace

void quantize_per_tensor_impl_out(const Call& call, const args::Affine& a) {
  fill_codes(call, a, {});
}

void quantize_per_channel_impl_out(const Call& call, const args::Affine& a) {
  check_axis(call, "axis", a.axis, a.inputs);
  c10::SymDimVector shape(a.axis < 0 ? -a.axis : a.inputs.dim() - a.axis, 1);
  shape[0] = a.inputs.sym_size(a.axis);
  fill_codes(call, a, shape);
}

}  // namespace foothill::ops::affine_quant
