// Gating by softmax alone.
#include <ATen/ops/softmax.h>

#include "ops/npu/gating/operators.h"
#include "ops/npu/gating/selection.h"

namespace foothill::ops::gating {
namespace {

// The sizes of the weights and the experts.
c10::SymDimVector check_softmax_gating(const Call& call, const args::SoftmaxGating& a) {
  call.check(a.x.dim() == 2 || a.x.dim() == 3, kOpsParam, "x must be 2-D or 3-D, but has shape ",
             a.x.sym_sizes());
  call.check(a.k >= 0 && a.k <= a.x.sym_size(-1), kOpsParam,
             "k must be from 0 to the number of experts, ", a.x.sym_size(-1), ", but got ", a.k);
  c10::SymDimVector sizes(a.x.sym_sizes().begin(), a.x.sym_sizes().end() - 1);
  if (a.finished.defined()) call.check_shape(a.finished, sizes);
  sizes.emplace_back(a.k);
  return sizes;
}

// Fills the experts, and gives their scores.
Tensor choose_for_unfinished(const Call& call, const args::SoftmaxGating& a, const Tensor& scores,
                             const Tensor& experts) {
  choose_experts(scores, {}, {}, experts);
  Tensor chosen = scores_of(call, scores, experts);
  if (a.finished.defined()) experts.masked_fill_(a.finished.unsqueeze(-1), a.x.size(-1));
  return chosen;
}

}  // namespace

ThreeTensors moe_gating_top_k_softmax(const Call& call, const args::SoftmaxGating& a) {
  const c10::SymDimVector sizes = check_softmax_gating(call, a);
  Tensor y = call.empty(sizes, a.x.scalar_type());
  Tensor expert_idx = call.empty(sizes, at::kInt);
  Tensor row_idx = call.empty(sizes, at::kInt);
  if (call.is_meta() || y.numel() == 0) return {y, expert_idx, row_idx};

  // Ties are judged after rounding.
  const Tensor shares = at::softmax(a.x, -1, at::kFloat).to(a.x.scalar_type()).to(at::kFloat);
  y.copy_(choose_for_unfinished(call, a, shares.contiguous(), expert_idx));
  const int64_t rows = y.numel() / a.k;
  auto* numbers = row_idx.mutable_data_ptr<int32_t>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < a.k; ++i) *numbers++ = static_cast<int32_t>(i * rows + row);
  }
  return {y, expert_idx, row_idx};
}

ThreeTensors moe_gating_top_k_softmax_v2(const Call& call, const args::SoftmaxGating& a) {
  const c10::SymDimVector sizes = check_softmax_gating(call, a);
  const bool softmax_first = a.renorm.value_or(0) == 0;
  const bool gives_softmax = softmax_first && a.output_softmax.value_or(false);
  Tensor y = call.empty(sizes, a.x.scalar_type());
  Tensor expert_idx = call.empty(sizes, at::kInt);
  const Tensor nothing = call.empty({0}, at::kFloat);
  if (call.is_meta()) {
    return {y, expert_idx, gives_softmax ? call.empty(a.x.sym_sizes(), at::kFloat) : nothing};
  }

  const Tensor scores =
      (softmax_first ? at::softmax(a.x, -1, at::kFloat) : a.x.to(at::kFloat)).contiguous();
  const Tensor chosen = choose_for_unfinished(call, a, scores, expert_idx);
  y.copy_(softmax_first ? chosen : at::softmax(chosen, -1));
  return {y, expert_idx, gives_softmax ? scores : nothing};
}

}  // namespace foothill::ops::gating
