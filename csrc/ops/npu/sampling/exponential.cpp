#include <cmath>

#include "ops/npu/sampling/operators.h"

namespace foothill::ops::sampling {

void sim_exponential_in_place(const Call& call, const args::SimExponentialInPlace& a) {
  call.check(a.lambd > 0, kOpsParam, "it expects lambd > 0.0, but found lambd=", a.lambd);
  if (call.is_meta()) return;
  if (std::isinf(a.lambd)) {
    a.self.zero_();
    return;
  }
  // Samplers divide by the result, so a draw of 0 becomes half the generator's step.
  constexpr double kLeast = 0x1p-25;
  const Tensor uniform = call.empty(a.self.sizes(), at::kFloat).uniform_(0, 1, a.generator);
  a.self.copy_(uniform.clamp_min_(kLeast).neg_().log1p_().div_(-a.lambd));
}

}  // namespace foothill::ops::sampling
