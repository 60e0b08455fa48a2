#include <cmath>

#include "ops/npu/sampling/operators.h"

namespace foothill::ops::sampling {

void sim_exponential_in_place(const Call& call, const args::SimExponentialInPlace& a) {
  call.check(a.lambd > 0, kOpsParam, "it expects lambd > 0.0, but found lambd=", a.lambd);
  if (call.is_meta()) return;
  std::isinf(a.lambd) ? a.self.zero_() : a.self.exponential_(a.lambd, a.generator);
}

}  // namespace foothill::ops::sampling
