#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include "ops/npu/indexing/operators.h"

namespace foothill::ops::indexing {

Tensor one_hot(const Call& call, const args::OneHot& a) {
  call.check(a.depth >= 0, kOpsValue, "depth cannot be negative, but got ", a.depth);
  call.check(a.axis >= -a.self.dim() - 1 && a.axis <= a.self.dim(), kOpsValue,
             "num_classes is the axis to fill, from ", -a.self.dim() - 1, " to ", a.self.dim(),
             ", but got ", a.axis);
  const Tensor classes = at::arange(a.depth, a.self.options().dtype(at::kLong));
  const Tensor is_on = a.self.unsqueeze(-1).eq(classes).movedim(-1, a.axis);
  return at::full_symint(is_on.sym_sizes(), a.off_value, a.self.options().dtype(at::kFloat))
      .masked_fill_(is_on, a.on_value);
}

}  // namespace foothill::ops::indexing
