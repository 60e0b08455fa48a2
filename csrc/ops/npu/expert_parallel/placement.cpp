#include "ops/npu/expert_parallel/placement.h"

#include <algorithm>

#include "chips/rules/expert_parallel.h"
#include "ops/framework/bounds.h"
#include "ops/framework/experts/token_rows.h"
#include "runtime/machine.h"

namespace foothill::ops::expert_parallel {
namespace {

constexpr int64_t kMostRanksOrExperts = 1 << 14;  // Far above any card's limit.

}  // namespace

Placement::Placement(const Call& call, const args::Distribute& a) : call_(call), a_(a) {
  check_matrix(call, a.expert_ids);
  check_range(call, "ep_world_size", a.ep_world_size, 1, kMostRanksOrExperts);
  check_range(call, "ep_rank_id", a.ep_rank_id, 0, a.ep_world_size - 1);
  check_range(call, "tp_world_size", a.tp_world_size, 0, 2);
  check_range(call, "global_bs", a.global_bs, 0, INT32_MAX);
  check_experts();
  shared_experts_ = a.shared_expert_rank_num == 0 ? 0 : a.shared_expert_num;
  experts_per_rank_ = a.moe_expert_num / (a.ep_world_size - a.shared_expert_rank_num);

  const c10::SymInt tokens = a.expert_ids.sym_size(0);
  call.check(a.expert_ids.sym_numel() <= INT32_MAX && tokens <= INT32_MAX, kOpsParam,
             "int32 cannot number expert_ids of shape ", a.expert_ids.sym_sizes());
  call.check(a.global_bs == 0 || tokens * a.ep_world_size <= a.global_bs, kOpsValue,
             "global_bs must be 0, or ep_world_size times the most tokens of any rank, but is ",
             a.global_bs, " for ", tokens, " tokens");
  if (const Argument& mask = a.x_active_mask; mask.defined()) {
    call.check_shape(mask, a.expert_ids.sym_sizes().slice(0, mask.dim() == 1 ? 1 : 2));
  }
  if (a.expert_scales.defined()) call.check_shape(a.expert_scales, a.expert_ids.sym_sizes());
}

void Placement::check_experts() const {
  const int64_t shared_ranks = a_.shared_expert_rank_num;
  const int64_t shared = a_.shared_expert_num;
  check_range(call_, "shared_expert_rank_num", shared_ranks, 0, a_.ep_world_size - 1);
  call_.check(
      shared_ranks == 0 ? shared == 0 || shared == 1 : shared > 0 && shared_ranks % shared == 0,
      kOpsParam, "shared_expert_num must divide shared_expert_rank_num (", shared_ranks,
      "), or be 0 or 1 if that is 0, but got ", shared);
  check_range(call_, "moe_expert_num", a_.moe_expert_num, 1, kMostRanksOrExperts);
  call_.check(a_.moe_expert_num % (a_.ep_world_size - shared_ranks) == 0, kOpsValue, "the ",
              a_.ep_world_size - shared_ranks,
              " ranks of routed experts must divide moe_expert_num (", a_.moe_expert_num, ")");
  check_range(call_, "zero_expert_num", a_.zero_expert_num, 0, INT32_MAX);
  check_range(call_, "copy_expert_num", a_.copy_expert_num, 0, INT32_MAX);
  check_range(call_, "const_expert_num", a_.const_expert_num, 0, INT32_MAX);
}

c10::SymInt Placement::global_batch() const {
  return a_.global_bs == 0 ? a_.expert_ids.sym_size(0) * a_.ep_world_size : a_.global_bs;
}

c10::SymInt Placement::most_rows() const {
  c10::SymInt routed = global_batch() * a_.expert_ids.sym_size(1).min(experts_per_rank_);
  if (shared_experts_ == 0) return routed;
  c10::SymInt shared =
      global_batch() / a_.ep_world_size * ((a_.ep_world_size - 1) / ranks_per_shared_expert() + 1);
  // When ranks are lost, any rank may take either part.
  if (a_.elastic_info.defined()) return routed.max(shared);
  return holds_shared_expert() ? shared : routed;
}

int64_t Placement::expert_in(int64_t slot) const {
  const int64_t routed = slot - a_.shared_expert_rank_num * experts_per_rank_;
  return routed >= 0 ? shared_experts_ + routed
                     : slot / experts_per_rank_ / ranks_per_shared_expert();
}

Ranks Placement::ranks() const {
  Ranks ranks(call_, a_.group_ep, "ep_world_size", a_.ep_world_size);
  call_.check(ranks.rank() == a_.ep_rank_id, kOpsValue, "ep_rank_id is ", a_.ep_rank_id,
              ", but this is rank ", ranks.rank(), " of the group '", a_.group_ep, "'");
  check_elastic_info(call_, a_.elastic_info, a_.ep_world_size);
  return ranks;
}

std::optional<Ranks> Placement::tensor_parallel_pair() const {
  if (a_.tp_world_size < 2) return std::nullopt;
  Ranks pair(call_, a_.group_tp, "tp_world_size", a_.tp_world_size);
  call_.check(pair.rank() == a_.tp_rank_id, kOpsValue, "tp_rank_id is ", a_.tp_rank_id,
              ", but this is rank ", pair.rank(), " of the group '", a_.group_tp, "'");
  return pair;
}

// For each choice.
std::vector<bool> Placement::read_mask() const {
  const Argument& mask = a_.x_active_mask;
  if (!mask.defined()) return std::vector<bool>(a_.expert_ids.numel(), true);
  const bool by_token = mask.dim() == 1;
  const Tensor each =
      (by_token ? mask.unsqueeze(1) : Tensor(mask)).expand_as(a_.expert_ids).contiguous();
  std::vector<bool> active(each.const_data_ptr<bool>(), each.const_data_ptr<bool>() + each.numel());
  if (by_token && !std::is_sorted(active.rbegin(), active.rend())) {
    call_.record(chips::rules::kDistributeMaskOrder);
  }
  return active;
}

Route Placement::route() const {
  const Indices ids = read_indices(a_.expert_ids);
  const std::vector<bool> active = read_mask();
  const int64_t k = a_.expert_ids.size(1);
  const int64_t all =
      a_.moe_expert_num + a_.zero_expert_num + a_.copy_expert_num + a_.const_expert_num;
  Route route{{},
              {},
              std::vector<bool>(a_.expert_ids.size(0)),
              Indices(a_.ep_world_size * experts_per_rank_)};
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (!active[i]) continue;
    check_entry(call_, "expert_ids", ids, i, 0, all - 1);
    route.is_active[i / k] = true;
    if (ids[i] < a_.moe_expert_num) {
      route.sent.push_back({i / k, i, a_.shared_expert_rank_num * experts_per_rank_ + ids[i]});
    } else {
      route.kept.push_back({i / k, i, ids[i]});
    }
  }
  for (int64_t shared = 0; shared < shared_experts_; ++shared) {
    const int64_t replicas = ranks_per_shared_expert();
    const int64_t slot = (shared * replicas + a_.ep_rank_id % replicas) * experts_per_rank_;
    for (int64_t token = 0; token < std::ssize(route.is_active); ++token) {
      if (route.is_active[token]) route.sent.push_back({token, Copy::kShared, slot});
    }
  }
  std::ranges::stable_sort(route.sent, {}, &Copy::slot);
  for (const Copy& copy : route.sent) ++route.counts[copy.slot];
  const auto repeats = [](const Copy& a, const Copy& b) {
    return a.slot == b.slot && a.token == b.token;
  };
  if (std::ranges::adjacent_find(route.sent, repeats) != route.sent.end()) {
    call_.record(chips::rules::kDistributeRepeatedExpert);
  }
  return route;
}

void check_elastic_info(const Call& call, const Argument& elastic_info, int64_t world_size) {
  if (!elastic_info.defined()) return;
  call.check_shape(elastic_info, {4 + 2 * world_size});
  if (read_indices(elastic_info).front() == 0) return;
  runtime::not_implemented(c10::str(call.op(), " with an elastic_info that leaves ranks out"));
}

Tensor swap_rows(const Ranks& pair, const Tensor& rows, int64_t received) {
  Indices sent_to(2);
  Indices received_from(2);
  sent_to[1 - pair.rank()] = rows.size(0);
  received_from[1 - pair.rank()] = received;
  return pair.all_to_all(rows, sent_to, received_from);
}

Indices counts_of_pair(const Ranks& pair, const Indices& own) {
  Indices twice = own;
  twice.insert(twice.end(), own.begin(), own.end());
  Indices both = pair.all_to_all(twice);
  std::ranges::rotate(both, both.begin() + pair.rank() * std::ssize(own));
  return both;
}

}  // namespace foothill::ops::expert_parallel
