// Masked softmax and cross entropy, composed from ATen in float32.
//
// Source: their manual pages in Ascend/op-plugin.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_softmax_backward_data.h>

#include "ops/framework/gradient.h"
#include "ops/framework/operands.h"
#include "runtime/report/findings.h"

namespace foothill::ops::fused {
namespace {

void check_softmax(const Call& call, std::string_view name, const Tensor& x, const Tensor& mask,
                   bool fixed_triu_mask) {
  call.require(chips::kFusedPointwise);
  call.choose(Kernels::kBoth);
  check_float(call, name, x);
  check_given(call, "mask", mask);
  call.check_dtype("mask", mask, {at::kBool});
  call.check(x.dim() >= 2, kOpsParam, name, " must have at least 2 dimensions, but got ", x.dim());
  check_broadcasts(call, "mask", mask, x.sym_sizes());
  call.refuse_unless(!fixed_triu_mask, kOpsNotSupport, "fixed_triu_mask must be False");
  if (!has_known_sizes(call)) return;
  const auto fits = [](int64_t size) { return size >= 32 && size <= 4096 && size % 32 == 0; };
  call.refuse_unless(fits(x.size(-2)) && fits(x.size(-1)), kOpsParam, "the last two sizes of ",
                     name, " must be multiples of 32 from 32 to 4096, but got shape ", x.sizes());
}

Tensor hidden_places(const Tensor& x, const Tensor& mask, bool fixed_triu_mask) {
  if (!fixed_triu_mask) return mask;
  return mask.logical_or(mask.new_ones({x.size(-2), x.size(-1)}).triu_(1));
}

Tensor rounded_like(const Call& call, const Tensor& values, const Tensor& input) {
  if (values.scalar_type() == input.scalar_type() && values.is_contiguous()) return values;
  return call.empty(values.sizes(), input.scalar_type()).copy_(values);
}

Tensor scaled_masked_softmax(const Tensor& x, const Tensor& mask, const at::Scalar& scale,
                             bool fixed_triu_mask) {
  const Call call("npu_scaled_masked_softmax", {{"x", x}, {"mask", mask}});
  check_softmax(call, "x", x, mask, fixed_triu_mask);
  if (x.is_meta()) return result_like(call, x);
  const Tensor scores = x.to(at::kFloat) * scale.toDouble();
  scores.masked_fill_(hidden_places(x, mask, fixed_triu_mask), -10000);
  return rounded_like(call, scores.softmax(-1), x);
}

Tensor scaled_masked_softmax_backward(const Tensor& y_grad, const Tensor& y, const Tensor& mask,
                                      const at::Scalar& scale, bool fixed_triu_mask) {
  const Call call("npu_scaled_masked_softmax_backward",
                  {{"y", y}, {"y_grad", y_grad}, {"mask", mask}});
  check_softmax(call, "y", y, mask, fixed_triu_mask);
  check_like(call, "y_grad", y_grad, y.sym_sizes(), y.scalar_type());
  if (y.is_meta()) return result_like(call, y);
  const Tensor dx =
      at::_softmax_backward_data(y_grad.to(at::kFloat), y.to(at::kFloat), -1, at::kFloat);
  dx.mul_(scale.toDouble()).masked_fill_(hidden_places(y, mask, fixed_triu_mask), 0);
  return rounded_like(call, dx, y);
}

Tensor softmax_with_autograd(const Tensor& x, const Tensor& mask, const at::Scalar& scale,
                             bool fixed_triu_mask) {
  Tensor y = below_autograd<scaled_masked_softmax>("npu::npu_scaled_masked_softmax", x, mask, scale,
                                                   fixed_triu_mask);
  set_backward(y, x,
               {"npu::npu_scaled_masked_softmax_backward", {y, mask}, {scale, fixed_triu_mask}});
  return y;
}

constexpr int64_t kDefaultIgnoreIndex = -100;

// What cross entropy and its backward operator are both told.
struct Criterion {
  const Tensor& target;
  Tensor weight;  // May be undefined.
  std::string_view reduction;
  int64_t ignore_index;
  double smoothing;
  double zloss_scale;

  void check(const Call& call, std::string_view name, const Tensor& x) const {
    call.require(chips::kCrossEntropyLoss);
    call.choose(Kernels::kAclnnOnly);
    check_float(call, name, x);
    call.check(x.dim() == 2 && x.sym_size(1) > 0, kOpsParam, name,
               " must be [N, C] with at least one class, but got ", x.sym_sizes());
    check_like(call, "target", target, x.sym_sizes().slice(0, 1), at::kLong);
    if (weight.defined()) check_like(call, "weight", weight, x.sym_sizes().slice(1), at::kFloat);
    call.check(reduction == "mean" || reduction == "sum" || reduction == "none", kOpsParam,
               "reduction must be mean, sum or none, but got ", reduction);
    call.check(smoothing >= 0 && smoothing < 1, kOpsValue,
               "label_smoothing must be in [0, 1), but got ", smoothing);
    call.check(zloss_scale == 0, kOpsNotSupport,
               "z-loss is not supported, so lse_square_scale_for_zloss must be 0, but got ",
               zloss_scale);
    if (!has_known_sizes(call)) return;
    call.refuse_unless(x.size(0) > 0 && x.size(0) <= 200000, kOpsParam,
                       "N must be from 1 to 200000, but got ", x.size(0));
    call.refuse_unless(ignore_index < x.size(1), kOpsValue, "ignore_index must be below the ",
                       x.size(1), " classes, but got ", ignore_index);
  }

  void refuse_without_gradient(const Call& call) const {
    call.refuse_unless(smoothing == 0, kOpsNotSupport,
                       "label_smoothing must be 0 when a gradient is needed, but got ", smoothing);
    call.refuse_unless(
        reduction != "mean" || (!weight.defined() && ignore_index == kDefaultIgnoreIndex),
        kOpsNotSupport,
        "weight and ignore_index must keep their defaults when the gradient of a mean is needed");
  }

  c10::SymInt losses() const { return reduction == "none" ? target.sym_size(0) : 1; }
};

// The rows' targets, once they are known to be in range.
struct Targets {
  Targets(const Call& call, const Criterion& criterion, int64_t count) {
    const Tensor target = criterion.target.contiguous();
    bool negative = false;
    for (const int64_t value : c10::ArrayRef(target.const_data_ptr<int64_t>(), target.numel())) {
      call.check(value == criterion.ignore_index || (value >= 0 && value < count), kOpsValue,
                 "target must be from 0 to ", count - 1, ", but got ", value);
      negative = negative || value < 0;
    }
    if (negative) {
      runtime::record_finding(
          runtime::FindingKind::kUpstreamDefect, call.op(),
          "the card ignores nothing for a negative ignore_index, so these targets are out of range",
          "Drop those rows, or use F.cross_entropy.");
    }
    class_weights = criterion.weight.defined() ? criterion.weight.contiguous()
                                               : call.empty({count}, at::kFloat).fill_(1);
    const c10::ArrayRef values(class_weights.const_data_ptr<float>(), count);
    const auto* odd = std::ranges::find_if_not(values, [](float w) { return w > 0 && w <= 1; });
    if (odd != values.end()) {
      call.refuse_unless(false, kOpsValue, "weight must be in (0, 1], but got ", *odd);
    }
    ignored = (target == criterion.ignore_index).unsqueeze(1);
    classes = target.unsqueeze(1).masked_fill(ignored, 0);
    weights = class_weights.take(classes).masked_fill_(ignored, 0);
  }

  Tensor class_weights;  // [C]
  Tensor ignored;        // [N, 1], as are the next two.
  Tensor classes;        // 0 where ignored.
  Tensor weights;        // 0 where ignored.
};

// With L = log_softmax(input) and smoothing e, a row's loss is -(1 - e) w[t] L[t] - e mean(w L).
FourTensors cross_entropy_loss(const Tensor& input, const Tensor& target,
                               const OptionalTensor& weight, std::string_view reduction,
                               int64_t ignore_index, double smoothing, double zloss_scale,
                               bool /*return_zloss*/) {
  const Call call("npu_cross_entropy_loss",
                  {{"input", input}, {"target", target}, {"weight", weight}});
  const Criterion criterion{
      target, weight.value_or(Tensor()), reduction, ignore_index, smoothing, zloss_scale};
  criterion.check(call, "input", input);
  if (needs_gradient(input)) criterion.refuse_without_gradient(call);
  const at::ScalarType dtype = input.scalar_type();
  const Tensor loss = call.empty(c10::SymIntArrayRef(criterion.losses()), dtype);
  const Tensor zloss = call.empty({0}, dtype);
  const Tensor lse = call.empty({0}, dtype);
  if (input.is_meta()) return {loss, result_like(call, input), zloss, lse};

  const Targets targets(call, criterion, input.size(1));
  const Tensor log_prob = input.to(at::kFloat).log_softmax(1);
  Tensor losses = log_prob.gather(1, targets.classes) * targets.weights * (smoothing - 1);
  if (smoothing != 0)
    losses -= (log_prob * targets.class_weights).mean(1, /*keepdim=*/true) * smoothing;
  losses = losses.masked_fill_(targets.ignored, 0).squeeze(1);
  if (reduction != "none") losses = losses.sum();
  if (reduction == "mean") losses /= targets.weights.sum();
  return {loss.copy_(losses), rounded_like(call, log_prob, input), zloss, lse};
}

// A row's loss is -sum(q L) for fixed weights q, so its gradient is sum(q) exp(L) - q.
Tensor cross_entropy_loss_backward(const Tensor& grad_loss, const Tensor& log_prob,
                                   const Tensor& target, const OptionalTensor& weight,
                                   const OptionalTensor& grad_zloss, const OptionalTensor& lse,
                                   std::string_view reduction, int64_t ignore_index,
                                   double smoothing, double zloss_scale) {
  const Call call("npu_cross_entropy_loss_backward", {{"log_prob", log_prob},
                                                      {"grad_loss", grad_loss},
                                                      {"target", target},
                                                      {"weight", weight},
                                                      {"grad_zloss", grad_zloss},
                                                      {"lse_for_zloss", lse}});
  const Criterion criterion{
      target, weight.value_or(Tensor()), reduction, ignore_index, smoothing, zloss_scale};
  criterion.check(call, "log_prob", log_prob);
  criterion.refuse_without_gradient(call);
  check_float(call, "grad_loss", grad_loss);
  call.check(grad_loss.dim() <= 1 && grad_loss.sym_numel() == criterion.losses(), kOpsParam,
             "grad_loss must have shape [", criterion.losses(), "], but got ",
             grad_loss.sym_sizes());
  if (log_prob.is_meta()) return result_like(call, log_prob);

  const Targets targets(call, criterion, log_prob.size(1));
  Tensor scale = grad_loss.to(at::kFloat).reshape({-1, 1});
  if (reduction == "mean") scale = scale / targets.weights.sum();
  const Tensor at_target = targets.weights * (1 - smoothing);
  const Tensor everywhere =
      targets.class_weights * (smoothing / static_cast<double>(log_prob.size(1)));
  const Tensor dx = log_prob.to(at::kFloat).exp().mul_(at_target + everywhere.sum());
  if (smoothing != 0) dx.sub_(everywhere);
  dx.scatter_add_(1, targets.classes, -at_target).mul_(scale).masked_fill_(targets.ignored, 0);
  return rounded_like(call, dx, log_prob);
}

FourTensors cross_entropy_with_autograd(const Tensor& input, const Tensor& target,
                                        const OptionalTensor& weight, std::string_view reduction,
                                        int64_t ignore_index, double smoothing, double zloss_scale,
                                        bool return_zloss) {
  const Tensor weights = weight.value_or(Tensor());
  if (needs_gradient(weights)) {
    runtime::fail("npu_cross_entropy_loss", kOpsParam, "weight cannot require a gradient");
  }
  const auto [loss, log_prob, zloss, lse] = below_autograd<cross_entropy_loss>(
      "npu::npu_cross_entropy_loss", input, target, weight, reduction, ignore_index, smoothing,
      zloss_scale, return_zloss);
  set_backward(loss, input,
               {"npu::npu_cross_entropy_loss_backward",
                {log_prob, target, weights},
                {std::nullopt, std::nullopt, reduction, ignore_index, smoothing, zloss_scale}});
  return {loss, log_prob, zloss, lse};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_with_gradient<scaled_masked_softmax, softmax_with_autograd>(
      m,
      "npu_scaled_masked_softmax(Tensor x, Tensor mask, Scalar scale=1, bool "
      "fixed_triu_mask=False) -> Tensor");
  define_for_inference<scaled_masked_softmax_backward>(
      m,
      "npu_scaled_masked_softmax_backward(Tensor y_grad, Tensor y, Tensor mask, Scalar scale, bool "
      "fixed_triu_mask) -> Tensor");
  define_with_gradient<cross_entropy_loss, cross_entropy_with_autograd>(
      m,
      "npu_cross_entropy_loss(Tensor input, Tensor target, Tensor? weight=None, str "
      "reduction='mean', int ignore_index=-100, float label_smoothing=0.0, float "
      "lse_square_scale_for_zloss=0.0, bool return_zloss=False) -> (Tensor, Tensor, Tensor, "
      "Tensor)");
  define_for_inference<cross_entropy_loss_backward>(
      m,
      "npu_cross_entropy_loss_backward(Tensor grad_loss, Tensor log_prob, Tensor target, Tensor? "
      "weight=None, Tensor? grad_zloss=None, Tensor? lse_for_zloss=None, str reduction='mean', int "
      "ignore_index=-100, float label_smoothing=0.0, float lse_square_scale_for_zloss=0.0) -> "
      "Tensor");
}

}  // namespace foothill::ops::fused
