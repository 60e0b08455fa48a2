// Masked softmax, composed from ATen in float32.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_softmax_backward_data.h>

#include "ops/framework/tensors.h"
#include "ops/npu/loss/operators.h"

namespace foothill::ops::loss {
namespace {

void check_softmax(const Call& call, const Argument& x, const Argument& mask) {
  call.check(x.dim() >= 2, kOpsParam, x.name, " must have at least 2 dimensions, but got ",
             x.dim());
  call.check_broadcasts(mask, x.sym_sizes());
}

Tensor hidden_places(const Tensor& x, const Tensor& mask, bool fixed_triu_mask) {
  if (!fixed_triu_mask) return mask;
  return mask.logical_or(mask.new_ones({x.size(-2), x.size(-1)}).triu_(1));
}

}  // namespace

Tensor scaled_masked_softmax(const Call& call, const args::ScaledMaskedSoftmax& a) {
  check_softmax(call, a.x, a.mask);
  if (call.is_meta()) return call.empty_like(a.x);
  const Tensor scores = a.x.to(at::kFloat) * a.scale.toDouble();
  scores.masked_fill_(hidden_places(a.x, a.mask, a.fixed_triu_mask), -10000);
  return rounded_like(scores.softmax(-1), a.x);
}

Tensor scaled_masked_softmax_backward(const Call& call,
                                      const args::ScaledMaskedSoftmaxBackward& a) {
  check_softmax(call, a.y, a.mask);
  call.check_like(a.y_grad, a.y);
  if (call.is_meta()) return call.empty_like(a.y);
  const Tensor dx =
      at::_softmax_backward_data(a.y_grad.to(at::kFloat), a.y.to(at::kFloat), -1, at::kFloat);
  dx.mul_(a.scale.toDouble()).masked_fill_(hidden_places(a.y, a.mask, a.fixed_triu_mask), 0);
  return rounded_like(dx, a.y);
}

}  // namespace foothill::ops::loss
