// npu_moe_update_expert: spreads the load over an expert's replicas, and prunes faint choices.
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/indices.h"
#include "ops/npu/gating/operators.h"

namespace foothill::ops::gating {
namespace {

enum BalanceMode : int64_t { kByRank = 0, kByToken = 1 };

void check_pruning(const Call& call, const args::MoeUpdateExpert& a) {
  if (!a.expert_scales.defined() && !a.pruning_threshold.defined() && !a.active_mask.defined()) {
    return;
  }
  call.check_shape(a.expert_scales, a.expert_ids.sym_sizes());
  call.check_given(a.pruning_threshold);
  c10::SymDimVector sizes{a.expert_ids.sym_size(1)};
  if (a.pruning_threshold.dim() == 2) sizes.insert(sizes.begin(), 1);
  call.check_shape(a.pruning_threshold, sizes);
  if (a.active_mask.defined()) call.check_shape(a.active_mask, {a.expert_ids.sym_size(0)});
}

Tensor replicas_of(const Call& call, const args::MoeUpdateExpert& a) {
  const Indices experts = read_indices(call, a.expert_ids, 0, a.eplb_table.size(0) - 1);
  const int64_t columns = a.eplb_table.size(1);
  const Indices counts =
      read_indices(call, {"eplb_table[:, 0]", a.eplb_table.select(1, 0)}, 1, columns - 1);
  const Indices table = read_indices(a.eplb_table);
  Tensor replicas = call.empty(a.expert_ids.sizes(), at::kLong);
  auto* to = replicas.mutable_data_ptr<int64_t>();
  const int64_t k = a.expert_ids.size(1);
  for (int64_t i = 0; i < std::ssize(experts); ++i) {
    const int64_t count = counts[experts[i]];
    const int64_t turn = a.balance_mode == kByToken
                             ? i / k % count
                             : a.local_rank_id / ((a.world_size - 1) / count + 1);
    to[i] = table[experts[i] * columns + 1 + turn];
  }
  return replicas;
}

}  // namespace

TwoTensors moe_update_expert(const Call& call, const args::MoeUpdateExpert& a) {
  check_matrix(call, a.expert_ids);
  check_matrix(call, a.eplb_table);
  call.check(a.eplb_table.sym_size(1) >= 2, kOpsParam,
             "eplb_table must have a count and a replica in each row, but has shape ",
             a.eplb_table.sym_sizes());
  call.check(a.balance_mode != kByRank || (a.local_rank_id >= 0 && a.local_rank_id < a.world_size),
             kOpsValue, "balance_mode 0 needs a local_rank_id from 0 to below world_size (",
             a.world_size, "), but got ", a.local_rank_id);
  check_pruning(call, a);
  Tensor balanced = call.empty_like(a.expert_ids);
  Tensor sent = call.empty(a.expert_ids.sym_sizes(), at::kBool);
  if (call.is_meta()) return {balanced, sent};

  balanced.copy_(replicas_of(call, a));
  if (!a.expert_scales.defined()) return {balanced, sent.fill_(true)};
  const Tensor scales = a.expert_scales.to(at::kFloat);
  sent.copy_(scales.ge(scales.sum(1, true).mul(a.pruning_threshold)));
  if (a.active_mask.defined()) sent.logical_and_(a.active_mask.unsqueeze(1));
  return {balanced, sent};
}

}  // namespace foothill::ops::gating
