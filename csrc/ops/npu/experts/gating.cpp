// Each token's choice of experts.
#include <ATen/ops/arange.h>
#include <ATen/ops/softmax.h>

#include "ops/npu/experts/operators.h"

namespace foothill::ops::experts {

ThreeTensors moe_gating_top_k_softmax(const Call& call, const args::MoeGatingTopKSoftmax& a) {
  call.check(a.x.dim() == 2 || a.x.dim() == 3, kOpsParam, "x must be 2-D or 3-D, but has shape ",
             a.x.sym_sizes());
  call.check(a.k >= 0 && a.k <= a.x.sym_size(-1), kOpsParam,
             "k must be from 0 to the number of experts, ", a.x.sym_size(-1), ", but got ", a.k);
  c10::SymDimVector sizes(a.x.sym_sizes().begin(), a.x.sym_sizes().end() - 1);
  if (a.finished.defined()) call.check_shape(a.finished, sizes);
  sizes.emplace_back(a.k);
  Tensor y = call.empty(sizes, a.x.scalar_type());
  Tensor expert_idx = call.empty(sizes, at::kInt);
  Tensor row_idx = call.empty(sizes, at::kInt);
  if (call.is_meta() || y.numel() == 0) return {y, expert_idx, row_idx};

  // Ties are judged after rounding, and go to the lower index.
  const Tensor shares = at::softmax(a.x, -1, at::kFloat).to(a.x.scalar_type());
  const auto [sorted, order] = shares.sort(/*stable=*/true, -1, /*descending=*/true);
  y.copy_(sorted.narrow(-1, 0, a.k));
  expert_idx.copy_(order.narrow(-1, 0, a.k));
  if (a.finished.defined()) expert_idx.masked_fill_(a.finished.unsqueeze(-1), a.x.size(-1));
  const int64_t rows = y.numel() / a.k;
  row_idx.view({rows, a.k}).copy_(at::arange(y.numel(), row_idx.options()).view({a.k, rows}).t());
  return {y, expert_idx, row_idx};
}

}  // namespace foothill::ops::experts
