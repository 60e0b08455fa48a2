// The rows that the experts receive, for inference.
#include <algorithm>
#include <numeric>

#include "ops/framework/experts/token_rows.h"
#include "ops/npu/routing/expansion.h"
#include "runtime/machine.h"

namespace foothill::ops::routing {
namespace {

enum CountType : int64_t { kRunningTotals = 0, kCounts = 1, kExpertsAndCounts = 2 };

constexpr int64_t kMostExperts = 1 << 20;  // Far above any card's limit.
constexpr int64_t kMostCardExperts = 10240;

// The arguments, and the modes that they come to on this chip.
struct Routing : args::InitRouting {
  bool reduced;  // The 310P's kernel has one mode, and gives int32 counts, also in the place of
                 // scales.
  bool pads;
  int64_t count_type;
  int64_t first;  // The active experts are those from `first` up to `last`.
  int64_t last;

  int64_t active() const { return last - first; }
};

Routing read_routing(const Call& call, const args::InitRouting& a) {
  check_range(call, "active_num", a.active_num, -1, INT64_MAX);
  check_range(call, "expert_num", a.expert_num, -1, kMostExperts);
  const at::IntArrayRef range = a.active_expert_range;
  call.check(range.empty() || range.size() == 2, kOpsParam,
             "active_expert_range must have two entries, but got ", range);
  const bool reduced = a.quant_mode == kUnquantised && runtime::supports(chips::kInitRouting) &&
                       !runtime::supports(chips::kFullExpertRouting);
  return {a,
          reduced,
          a.drop_pad_mode == 1 && !reduced,
          reduced ? kRunningTotals : a.expert_tokens_num_type,
          range.empty() ? 0 : range[0],
          range.empty() ? a.expert_num : range[1]};
}

void check_experts(const Call& call, const Routing& r) {
  const bool counted = r.expert_num > 0;
  call.check(r.first >= 0 && r.first < r.last && r.last <= (counted ? r.expert_num : kMostExperts),
             kOpsValue, "active_expert_range must be a rising pair within expert_num (",
             r.expert_num, "), but is [", r.first, ", ", r.last, ")");
  call.check(counted || r.count_type != kExpertsAndCounts, kOpsValue,
             "expert_tokens_num_type 2 needs a positive expert_num, but got ", r.expert_num);
  if (!r.pads) return;
  call.check(r.active() == r.expert_num && r.row_idx_type == 0, kOpsValue,
             "drop_pad_mode 1 needs all ", r.expert_num,
             " experts active and row_idx_type 0, but got ", r.active(), " and ", r.row_idx_type);
  call.check(r.expert_capacity > 0 && r.expert_capacity <= INT32_MAX / r.expert_num, kOpsValue,
             "expert_capacity must be positive, and int32 must number all its rows, but got ",
             r.expert_capacity);
}

// Where each copy of a token goes.
struct Plan : RowSources {
  Indices counts;  // For each active expert, before any is dropped.
};

Plan plan_rows(const Call& call, const Routing& r, int64_t rows, const Tensor& row_idx) {
  // A map of experts gives -1 for those of other ranks, and gating gives expert_num for a finished
  // token.
  const Indices experts =
      read_indices(call, r.expert_idx, -1, r.expert_num > 0 ? r.expert_num : kMostExperts);
  Plan plan{{Indices(rows, kNoRow), Indices(rows, kNoRow)}, Indices(r.active())};
  auto* places = row_idx.mutable_data_ptr<int32_t>();
  std::fill_n(places, experts.size(), -1);
  int64_t sorted = 0;
  const Indices order = stable_order(experts);
  for (const int64_t copy : order) {
    const int64_t expert = experts[copy] - r.first;
    if (expert < 0 || expert >= r.active()) continue;
    const int64_t slot = plan.counts[expert]++;
    if (r.pads && slot >= r.expert_capacity) continue;
    const int64_t row = r.pads ? expert * r.expert_capacity + slot : sorted++;
    places[r.row_idx_type == 0 ? copy : row] =
        static_cast<int32_t>(r.row_idx_type == 0 ? row : copy);
    if (row >= rows) continue;
    plan.tokens[row] = copy / r.expert_idx.size(1);
    plan.experts[row] = expert;
  }
  if (r.row_idx_type == 0) return plan;
  // The inactive copies follow: those above the range by expert, and then those below it.
  for (const int64_t copy : order) {
    if (experts[copy] >= r.last) places[sorted++] = static_cast<int32_t>(copy);
  }
  for (int32_t copy = 0; copy < std::ssize(experts); ++copy) {
    if (experts[copy] < r.first) places[sorted++] = copy;
  }
  return plan;
}

void write_counts(const Routing& r, const Indices& counts, const Tensor& result) {
  auto* to = result.mutable_data_ptr<int64_t>();
  std::fill_n(to, result.numel(), 0);
  if (r.count_type == kRunningTotals) std::partial_sum(counts.begin(), counts.end(), to);
  if (r.count_type == kCounts) std::ranges::copy(counts, to);
  for (int64_t expert = 0; r.count_type == kExpertsAndCounts && expert < r.active(); ++expert) {
    if (counts[expert] == 0) continue;
    *to++ = r.first + expert;
    *to++ = counts[expert];
  }
}

}  // namespace

FourTensors moe_init_routing_v2(const Call& call, const args::InitRouting& a) {
  const Routing r = read_routing(call, a);
  check_matrix(call, r.x);
  check_matrix(call, r.expert_idx);
  call.check_shape(r.expert_idx, {r.x.sym_size(0), r.expert_idx.sym_size(1)});
  const c10::SymInt copies = r.expert_idx.sym_numel();
  call.check(copies <= INT32_MAX, kOpsParam, "int32 cannot number ", copies, " copies of tokens");
  check_experts(call, r);
  check_expansion(call, r, r.active());

  const c10::SymInt rows = r.pads             ? c10::SymInt(r.expert_num * r.expert_capacity)
                           : r.active_num > 0 ? copies.min(r.active_num)
                                              : copies;
  Tensor row_idx = call.empty({copies}, at::kInt);
  Tensor counts = r.count_type == kExpertsAndCounts
                      ? call.empty({r.expert_num, int64_t{2}}, at::kLong)
                      : call.empty({r.active()}, at::kLong);
  const Plan plan = call.is_meta() ? Plan() : plan_rows(call, r, rows.expect_int(), row_idx);
  if (!call.is_meta()) write_counts(r, plan.counts, counts);
  auto [expanded, scales] = expand_rows(call, r, plan, rows);
  if (r.pads) expanded = expanded.unflatten(0, {r.expert_num, r.expert_capacity});
  if (!r.reduced) return {expanded, row_idx, counts, scales};

  const Tensor each = call.empty({std::max(r.expert_num, r.last)}, at::kInt).zero_();
  if (!call.is_meta()) write_indices(plan.counts, each.narrow(0, r.first, r.active()));
  return {expanded, row_idx, counts.to(at::kInt), each};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> moe_init_routing_quant(
    const Call& call, const args::InitRouting& a) {
  const bool pads = a.drop_pad_mode == 1;
  const bool counted = pads ? a.expert_tokens_before_capacity_flag : a.expert_tokens_num_mode > 0;
  call.check(a.expert_num > 0 || !(pads || counted), kOpsValue,
             "expert_num must be positive for counts or padding, but got ", a.expert_num);
  args::InitRouting general = a;
  general.expert_tokens_num_type =
      !pads && a.expert_tokens_num_mode == 1 ? kRunningTotals : kCounts;
  if (a.expert_num == 0) general.expert_num = kMostCardExperts;
  const auto [expanded, row_idx, wide_counts, scales] = moe_init_routing_v2(call, general);
  const Tensor counts = counted ? wide_counts.to(at::kInt) : Tensor();
  return {expanded, row_idx, pads ? Tensor() : counts, pads ? counts : Tensor(),
          a.quant_mode == kDynamic ? scales : Tensor()};
}

ThreeTensors moe_init_routing(const Call& call, const args::MoeInitRouting& a) {
  check_matrix(call, a.x);
  check_matrix(call, a.expert_idx);
  const c10::SymInt tokens = a.x.sym_size(0);
  const c10::SymInt k = a.expert_idx.sym_size(1);
  call.check_shape(a.expert_idx, {tokens, k});
  call.check_shape(a.row_idx, {tokens, k});
  check_range(call, "active_num", a.active_num, 0, INT64_MAX);
  Tensor expanded = call.empty({tokens.min(a.active_num) * k, a.x.sym_size(1)}, a.x.scalar_type());
  Tensor places = call.empty({tokens * k}, at::kInt);
  Tensor sorted_experts = call.empty_like(places);
  if (call.is_meta()) return {expanded, places, sorted_experts};

  const Indices copies = read_indices(call, a.row_idx, 0, places.numel() - 1);
  const Indices experts = read_indices(a.expert_idx);
  Indices rows(copies.size(), kNoRow);
  Indices sources;
  auto* sorted = sorted_experts.mutable_data_ptr<int32_t>();
  for (const int64_t i : stable_order(experts)) {
    const int64_t copy = copies[i];
    if (rows[copy] != kNoRow)
      call.fail(kOpsValue, "row_idx must not repeat, but has ", copy, " twice");
    rows[copy] = std::ssize(sources);
    sources.push_back(copy % a.x.size(0));
    *sorted++ = static_cast<int32_t>(experts[i]);
  }
  write_indices(rows, places);
  sources.resize(expanded.size(0));
  gather_rows(a.x, sources, expanded);
  return {expanded, places, sorted_experts};
}

Tensor moe_compute_expert_tokens(const Call& call, const args::MoeComputeExpertTokens& a) {
  check_vector(call, a.sorted_experts);
  check_range(call, "num_expert", a.num_expert, 1, kMostExperts);
  Tensor totals = call.empty({a.num_expert}, at::kInt);
  if (call.is_meta()) return totals;

  const Indices experts = read_indices(a.sorted_experts);
  if (const auto fall = std::ranges::is_sorted_until(experts); fall != experts.end()) {
    call.fail(kOpsValue, a.sorted_experts.name, " must be sorted, but goes from ", fall[-1], " to ",
              *fall);
  }
  Indices ends(a.num_expert);
  for (int64_t expert = 0; expert < a.num_expert; ++expert) {
    ends[expert] = std::ranges::upper_bound(experts, expert) - experts.begin();
  }
  write_indices(ends, totals);
  return totals;
}

}  // namespace foothill::ops::routing
