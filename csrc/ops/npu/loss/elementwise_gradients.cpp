// The gradients of PyTorch's losses that compare element with element.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/promote_types.h>
#include <ATen/ops/result_type.h>

#include "ops/npu/loss/operators.h"

namespace foothill::ops::loss {
namespace {

// The shape of the losses before they are reduced.
c10::SymDimVector elementwise_shape(const Call& call, const args::Elementwise& a) {
  c10::SymDimVector sizes = at::infer_size_symdimvector(a.self.sym_sizes(), a.target.sym_sizes());
  for (const Argument& input : call.inputs()) call.check_broadcasts(input, sizes);
  return sizes;
}

// slope(x, target) is the derivative of one element's loss with respect to one of `model`.
template <class Slope>
Tensor gradient_like(const Call& call, const args::Elementwise& a, const Tensor& model,
                     const Slope& slope) {
  const c10::SymDimVector sizes = elementwise_shape(call, a);
  Tensor result = call.empty_like(model);
  if (call.is_meta()) return result;
  const auto whole = [&](const Tensor& x) { return x.to(at::kFloat).expand_symint(sizes); };
  const Tensor terms = slope(whole(a.self), whole(a.target)) * whole(a.grad_output);
  if (a.reduction == at::Reduction::Mean) terms.div_(terms.numel());
  return result.copy_(at::sum_to(terms, model.sizes()));
}

}  // namespace

// The loss is t (log t - x).
Tensor kl_div_backward(const Call& call, const args::Elementwise& a) {
  return gradient_like(call, a, a.self, [&](const Tensor& /*x*/, const Tensor& target) {
    return -(a.log_target ? target.exp() : target);
  });
}

Tensor kl_div_target_backward(const Call& call, const args::Elementwise& a) {
  return gradient_like(call, a, a.target, [&](const Tensor& x, const Tensor& target) {
    return a.log_target ? target.exp() * (target - x + 1)
                        : (target.log() - x + 1).masked_fill(target == 0, 0);
  });
}

Tensor l1_loss_backward(const Call& call, const args::Elementwise& a) {
  const at::ScalarType dtype =
      at::promote_types(a.grad_output.scalar_type(), at::result_type(a.self, a.target));
  return gradient_like(call, a, call.empty({1}, dtype)[0].expand_symint(elementwise_shape(call, a)),
                       [](const Tensor& x, const Tensor& target) { return (x - target).sign(); });
}

// The loss is -w (p t log sigmoid(x) + (1 - t) log sigmoid(-x)).
Tensor binary_cross_entropy_with_logits_backward(const Call& call, const args::Elementwise& a) {
  return gradient_like(call, a, a.self, [&](const Tensor& x, const Tensor& target) {
    const Tensor positive = a.pos_weight_opt.defined() ? target * a.pos_weight_opt : target;
    const Tensor slope = (1 - target) * x.sigmoid() - positive * (-x).sigmoid();
    return a.weight_opt.defined() ? slope * a.weight_opt : slope;
  });
}

}  // namespace foothill::ops::loss
