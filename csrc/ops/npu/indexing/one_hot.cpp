#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include <algorithm>

#include "ops/npu/indexing/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::indexing {
namespace {

int64_t depth_for(const Call& call, const Tensor& classes) {
  call.check(!call.is_meta() && classes.numel() != 0, kOpsParam,
             "depth must be given for a tensor that is empty or traced, but got -1");
  return std::clamp<int64_t>(classes.max().item<int64_t>(), 0, INT64_MAX - 1) + 1;
}

}  // namespace

Tensor one_hot(const Call& call, const args::OneHot& a) {
  // A chip that has the aclop kernel runs it even with jit_compile off.
  const bool aclnn = !runtime::supports(chips::kAclopKernels);
  const Tensor self = a.self.to(at::kLong);
  const int64_t depth = aclnn && a.depth == -1 ? depth_for(call, self) : a.depth;
  call.check(depth >= 0, kOpsValue, "depth cannot be negative, but got ", depth);
  call.check(a.axis >= -a.self.dim() - 1 && a.axis <= a.self.dim(), kOpsValue,
             "num_classes is the axis to fill, from ", -a.self.dim() - 1, " to ", a.self.dim(),
             ", but got ", a.axis);
  const bool whole = a.on_value.isIntegral(true) && a.off_value.type() == a.on_value.type();
  const at::ScalarType dtype = aclnn && whole ? a.on_value.type() : at::kFloat;
  const Tensor is_on = self.unsqueeze(-1).eq(at::arange(depth, self.options())).movedim(-1, a.axis);
  return at::full_symint(is_on.sym_sizes(), a.off_value, self.options().dtype(dtype))
      .masked_fill_(is_on, a.on_value);
}

}  // namespace foothill::ops::indexing
