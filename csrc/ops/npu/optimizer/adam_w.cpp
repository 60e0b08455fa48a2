#include <ATen/ops/maximum.h>

#include "ops/npu/optimizer/operators.h"
#include "ops/npu/optimizer/states.h"

namespace foothill::ops::optimizer {

void adam_w(const Call& call, const args::AdamW& a) {
  const bool amsgrad = a.amsgrad.value_or(false);
  call.check(a.max_grad_norm.defined() || !amsgrad, kOpsParam,
             "amsgrad needs max_grad_norm, but got None");
  check_states(
      call, c10::ArrayRef<Argument>({a.var, a.m, a.v, a.max_grad_norm}).slice(0, amsgrad ? 4 : 3));
  call.check_shape(a.grad, a.var.sym_sizes());
  if (call.is_meta()) return;

  const at::ScalarType dtype = a.var.scalar_type();
  const auto held = [&](const at::Scalar& value) { return as_held(value, dtype); };
  const double beta1 = held(a.beta1);
  const double beta2 = held(a.beta2);
  const Tensor g = a.maximize.value_or(false) ? a.grad.to(at::kFloat).neg() : a.grad.to(at::kFloat);
  const Tensor mean = a.m.to(at::kFloat).mul(beta1).add_(g, 1 - beta1);
  const Tensor square = a.v.to(at::kFloat).mul(beta2).addcmul_(g, g, 1 - beta2);
  const Tensor peak = amsgrad ? at::maximum(a.max_grad_norm.to(at::kFloat), square) : square;
  const Tensor divisor = peak.div(1 - held(a.beta2_power) * beta2).sqrt_().add_(held(a.epsilon));
  const Tensor step = mean.div(divisor).mul_(held(a.lr) / (1 - held(a.beta1_power) * beta1));
  a.var.copy_(a.var.to(at::kFloat).mul(1 - held(a.lr) * held(a.weight_decay)).sub_(step));
  a.m.copy_(mean);
  a.v.copy_(square);
  if (amsgrad) a.max_grad_norm.copy_(peak);
}

ThreeTensors adam_w_without_states(const Call& call, const args::AdamW& /*a*/) {
  fail_without_states(call);
}

}  // namespace foothill::ops::optimizer
