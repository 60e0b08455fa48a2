// Cross entropy, composed from ATen in float32.
#include <ATen/TensorOperators.h>

#include <algorithm>

#include "chips/rules/fused_layers.h"
#include "ops/framework/tensors.h"
#include "ops/npu/loss/operators.h"

namespace foothill::ops::loss {
namespace {

namespace rules = chips::rules;

constexpr int64_t kDefaultIgnoreIndex = -100;

// x is the input or its log_softmax.
void check_criterion(const Call& call, const args::CrossEntropy& a, const Argument& x) {
  call.check(x.dim() == 2 && x.sym_size(1) > 0, kOpsParam, x.name,
             " must be [N, C] with at least one class, but got ", x.sym_sizes());
  call.check_like(a.target, x.sym_sizes().slice(0, 1), at::kLong);
  if (a.weight.defined()) call.check_like(a.weight, x.sym_sizes().slice(1), at::kFloat);
  call.check(a.label_smoothing >= 0 && a.label_smoothing < 1, kOpsValue,
             "label_smoothing must be in [0, 1), but got ", a.label_smoothing);
  call.check(a.lse_square_scale_for_zloss == 0, kOpsNotSupport,
             "z-loss is not supported, so lse_square_scale_for_zloss must be 0, but got ",
             a.lse_square_scale_for_zloss);
  if (!call.has_known_sizes()) return;
  call.refuse_unless(a.ignore_index < x.size(1), rules::kFusedCrossEntropyIgnoreIndex,
                     a.ignore_index, " for ", x.size(1));
}

void refuse_without_gradient(const Call& call, const args::CrossEntropy& a) {
  call.refuse_unless(a.label_smoothing == 0, rules::kFusedCrossEntropySmoothing, a.label_smoothing);
  if (a.reduction != "mean") return;
  call.refuse_unless(!a.weight.defined(), rules::kFusedCrossEntropyMean, "a weight");
  call.refuse_unless(a.ignore_index == kDefaultIgnoreIndex, rules::kFusedCrossEntropyMean,
                     "ignore_index=", a.ignore_index);
}

c10::SymInt loss_count(const args::CrossEntropy& a) {
  return a.reduction == "none" ? a.target.sym_size(0) : 1;
}

// The rows' targets, once they are known to be in range.
struct Targets {
  Targets(const Call& call, const args::CrossEntropy& a, int64_t count) {
    const Tensor target = a.target.contiguous();
    bool negative = false;
    for (const int64_t value : c10::ArrayRef(target.const_data_ptr<int64_t>(), target.numel())) {
      call.check(value == a.ignore_index || (value >= 0 && value < count), kOpsValue,
                 "target must be from 0 to ", count - 1, ", but got ", value);
      negative = negative || value < 0;
    }
    if (negative) call.record(rules::kFusedCrossEntropyNegativeTarget);
    class_weights =
        a.weight.defined() ? a.weight.contiguous() : call.empty({count}, at::kFloat).fill_(1);
    const c10::ArrayRef values(class_weights.const_data_ptr<float>(), count);
    const auto* odd = std::ranges::find_if_not(values, [](float w) { return w > 0 && w <= 1; });
    if (odd != values.end()) call.refuse(rules::kFusedCrossEntropyWeight, *odd);
    ignored = (target == a.ignore_index).unsqueeze(1);
    classes = target.unsqueeze(1).masked_fill(ignored, 0);
    weights = class_weights.take(classes).masked_fill_(ignored, 0);
  }

  Tensor class_weights;  // [C]
  Tensor ignored;        // [N, 1], as are the next two.
  Tensor classes;        // 0 where ignored.
  Tensor weights;        // 0 where ignored.
};

void check_soft_labels(const Call& call, const args::SoftLabels& a) {
  call.check(a.self.dim() == 2, kOpsParam, "self must be [N, C], but got ", a.self.sym_sizes());
  call.check_like(a.labels, a.self);
}

}  // namespace

// With L = log_softmax(input) and smoothing e, a row's loss is -(1 - e) w[t] L[t] - e mean(w L).
FourTensors cross_entropy_loss(const Call& call, const args::CrossEntropy& a) {
  const Tensor& input = a.input;
  call.check(!needs_gradient(a.weight), kOpsParam, "weight cannot require a gradient");
  check_criterion(call, a, a.input);
  if (needs_gradient(input)) refuse_without_gradient(call, a);
  const at::ScalarType dtype = input.scalar_type();
  const Tensor loss = call.empty(c10::SymIntArrayRef(loss_count(a)), dtype);
  const Tensor zloss = a.return_zloss ? call.empty_like(loss).zero_() : call.empty({0}, dtype);
  const Tensor lse = call.empty({0}, dtype);
  if (call.is_meta()) return {loss, call.empty_like(input), zloss, lse};

  const Targets targets(call, a, input.size(1));
  const Tensor log_prob = input.to(at::kFloat).log_softmax(1);
  Tensor losses = log_prob.gather(1, targets.classes) * targets.weights * (a.label_smoothing - 1);
  if (a.label_smoothing != 0)
    losses -= (log_prob * targets.class_weights).mean(1, /*keepdim=*/true) * a.label_smoothing;
  losses = losses.masked_fill_(targets.ignored, 0).squeeze(1);
  if (a.reduction != "none") losses = losses.sum();
  if (a.reduction == "mean") losses /= targets.weights.sum();
  return {loss.copy_(losses), rounded_like(log_prob, input), zloss, lse};
}

// A row's loss is -sum(q L) for fixed weights q, so its gradient is sum(q) exp(L) - q.
Tensor cross_entropy_loss_backward(const Call& call, const args::CrossEntropy& a) {
  const Tensor& grad_loss = a.grad_loss;
  const Tensor& log_prob = a.log_prob;
  check_criterion(call, a, a.log_prob);
  refuse_without_gradient(call, a);
  call.check(grad_loss.dim() <= 1 && grad_loss.sym_numel() == loss_count(a), kOpsParam,
             "grad_loss must have shape [", loss_count(a), "], but got ", grad_loss.sym_sizes());
  if (call.is_meta()) return call.empty(log_prob.sym_sizes(), grad_loss.scalar_type());

  const Targets targets(call, a, log_prob.size(1));
  Tensor scale = grad_loss.to(at::kFloat).reshape({-1, 1});
  if (a.reduction == "mean") scale = scale / targets.weights.sum();
  const Tensor at_target = targets.weights * (1 - a.label_smoothing);
  const Tensor everywhere =
      targets.class_weights * (a.label_smoothing / static_cast<double>(log_prob.size(1)));
  const Tensor dx = log_prob.to(at::kFloat).exp().mul_(at_target + everywhere.sum());
  if (a.label_smoothing != 0) dx.sub_(everywhere);
  dx.scatter_add_(1, targets.classes, -at_target).mul_(scale).masked_fill_(targets.ignored, 0);
  return rounded_like(dx, grad_loss);
}

Tensor softmax_cross_entropy_with_logits(const Call& call, const args::SoftLabels& a) {
  check_soft_labels(call, a);
  return rounded_like(-(a.self.to(at::kFloat).log_softmax(1) * a.labels).sum(1), a.self);
}

Tensor softmax_cross_entropy_with_logits_backward(const Call& call, const args::SoftLabels& a) {
  check_soft_labels(call, a);
  call.check_like(a.grad, a.self.sym_sizes().slice(0, 1), a.self.scalar_type());
  const Tensor labels = a.labels.to(at::kFloat);
  const Tensor slope = a.self.to(at::kFloat).softmax(1) * labels.sum(1, /*keepdim=*/true) - labels;
  return rounded_like(slope * a.grad.unsqueeze(1), a.self);
}

}  // namespace foothill::ops::loss
