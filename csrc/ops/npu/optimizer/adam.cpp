// TensorFlow's Adam, and the two that have no bias correction of their own.
#include <algorithm>
#include <cmath>

#include "ops/npu/optimizer/operators.h"
#include "ops/npu/optimizer/states.h"
#include "runtime/machine.h"

namespace foothill::ops::optimizer {
namespace {

struct Moments {
  Tensor mean;
  Tensor square;
};

template <class Arguments>
void check_step(const Call& call, const Arguments& a) {
  check_states(call, {a.var, a.m, a.v});
  call.check_like(a.m, a.var);
  call.check_like(a.v, a.var);
  call.check_like(a.grad, a.var);
}

Moments next_moments(const Tensor& m, const Tensor& v, const Tensor& g, double beta1,
                     double beta2) {
  return {m.to(at::kFloat).mul(beta1).add_(g, 1 - beta1),
          v.to(at::kFloat).mul(beta2).addcmul_(g, g, 1 - beta2)};
}

}  // namespace

void adam(const Call& call, const args::Adam& a) {
  check_step(call, a);
  if (call.is_meta()) return;

  // Only a chip without aclop kernels takes the aclnn one, whose scalars are float32.
  const at::ScalarType dtype =
      runtime::supports(chips::kAclopKernels) ? a.var.scalar_type() : at::kFloat;
  const auto held = [&](const at::Scalar& value) { return as_held(value, dtype); };
  const double beta1 = held(a.beta1);
  const double rate = held(a.lr) * std::sqrt(1 - held(a.beta2_power)) / (1 - held(a.beta1_power));
  const Tensor g = a.grad.to(at::kFloat);
  const auto [mean, square] = next_moments(a.m, a.v, g, beta1, held(a.beta2));
  const Tensor ahead = a.use_nesterov.value_or(false) ? mean.mul(beta1).add_(g, 1 - beta1) : mean;
  const Tensor step = ahead.div(square.sqrt().add_(held(a.epsilon))).mul_(rate);
  a.var.copy_(a.var.to(at::kFloat).sub(step));
  a.m.copy_(mean);
  a.v.copy_(square);
}

void bert_adam(const Call& call, const args::BertAdam& a) {
  check_step(call, a);
  const bool mbart = a.adam_mode != 0;
  call.check(a.step_size || !mbart, kOpsParam, "adam_mode ", a.adam_mode,
             " needs step_size, but got None");
  if (a.step_size && !mbart) {
    runtime::not_implemented(c10::str("the argument step_size of ", call.op(),
                                      " in adam_mode 0, whose meaning is unpublished"));
  }
  if (call.is_meta()) return;

  const auto held = [&](const at::Scalar& value) { return as_held(value, a.var.scalar_type()); };
  const double max_norm = held(a.max_grad_norm);
  const double excess = max_norm > 0 ? std::max(held(a.global_grad_norm) / max_norm, 1.0) : 1;
  const Tensor g = a.grad.to(at::kFloat).div(excess);
  const auto [mean, square] = next_moments(a.m, a.v, g, held(a.beta1), held(a.beta2));
  const double rate = held(a.step_size.value_or(a.lr));
  const Tensor step = mean.div(square.sqrt().add_(held(a.epsilon))).mul_(rate);
  a.var.copy_(a.var.to(at::kFloat).mul(1 - held(a.lr) * held(a.weight_decay)).sub_(step));
  a.m.copy_(mean);
  a.v.copy_(square);
}

ThreeTensors adam_without_states(const Call& call, const args::Adam& /*a*/) {
  fail_without_states(call);
}

ThreeTensors bert_adam_without_states(const Call& call, const args::BertAdam& /*a*/) {
  fail_without_states(call);
}

}  // namespace foothill::ops::optimizer
