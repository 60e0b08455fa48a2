// The softmax of attention scores, composed from ATen in float32.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_softmax_backward_data.h>

#include "ops/framework/overlap.h"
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

Tensor masked_softmax_with_rel_pos_bias(const Call& call,
                                        const args::MaskedSoftmaxWithRelPosBias& a) {
  check_softmax(call, a.x, a.relative_pos_bias);
  if (a.atten_mask.defined()) {
    // Aligned from the right, a mask for each window would be taken for one for each head.
    if (a.atten_mask.dim() == 3 && a.x.dim() > 3) {
      runtime::not_implemented(
          "an atten_mask of npu_masked_softmax_with_rel_pos_bias that has no "
          "dimension for the heads");
    }
    call.check_broadcasts(a.atten_mask, a.x.sym_sizes());
  }
  if (call.is_meta()) return call.empty_like(a.x);
  const Tensor scores = (a.x.to(at::kFloat) * a.scale_value).add_(a.relative_pos_bias);
  if (a.atten_mask.defined()) scores.add_(a.atten_mask);
  return rounded_like(scores.softmax(-1), a.x);
}

void attn_softmax_in_place(const Call& call, const args::AttnSoftmaxInPlace& a) {
  check_apart(call, {a.self});
  if (!call.is_meta()) a.self.copy_(a.self.softmax(-1));
}

void attn_softmax_backward_in_place(const Call& call, const args::AttnSoftmaxBackwardInPlace& a) {
  call.check(a.self.dim() >= 2 && a.values.dim() >= 2, kOpsParam,
             "self and values must be [..., Sq, Skv] and [..., Skv, D], but have shapes ",
             a.self.sym_sizes(), " and ", a.values.sym_sizes());
  c10::SymDimVector sizes(a.self.sym_sizes());
  sizes.back() = a.values.sym_size(-1);
  call.check_like(a.grad_output, sizes, a.self.scalar_type());
  sizes[sizes.size() - 2] = a.self.sym_size(-1);
  call.check_broadcasts(a.values, sizes);
  call.check(a.values.sym_size(-2) == a.self.sym_size(-1), kOpsParam, "values must have ",
             a.self.sym_size(-1), " rows, but has shape ", a.values.sym_sizes());
  check_apart(call, {a.self});
  if (call.is_meta()) return;
  const Tensor dsoftmax = a.grad_output.to(at::kFloat).matmul(a.values.to(at::kFloat).mT());
  a.self.copy_(at::_softmax_backward_data(dsoftmax, a.self.to(at::kFloat), -1, at::kFloat));
}

}  // namespace foothill::ops::loss
