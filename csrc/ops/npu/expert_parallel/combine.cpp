// Brings the experts' rows back the way that their tokens came, and sums them.
#include <algorithm>
#include <numeric>

#include "ops/framework/experts/token_rows.h"
#include "ops/framework/scales.h"
#include "ops/framework/tensors.h"
#include "ops/npu/expert_parallel/placement.h"
#include "runtime/machine.h"

namespace foothill::ops::expert_parallel {
namespace {

void check_combine(const Call& call, const args::Distribute& a, const Placement& placement) {
  check_matrix(call, a.expand_x);
  if (a.expand_x.scalar_type() == at::kInt) {
    runtime::not_implemented(c10::str(call.op(), " with an int32 expand_x, which is unpublished"));
  }
  const auto check_holds = [&](const Argument& numbers, const c10::SymInt& least) {
    call.check(numbers.sym_numel() >= least, kOpsParam, numbers.name, " must have at least ", least,
               " elements, as dispatch gave it, but has shape ", numbers.sym_sizes());
  };
  check_holds(a.expand_idx, a.expert_ids.sym_numel());
  check_holds(a.ep_send_counts, a.ep_world_size * placement.local_experts());

  const at::ScalarType dtype = a.expand_x.scalar_type();
  const c10::SymInt tokens = a.expert_ids.sym_size(0);
  const c10::SymInt width = a.expand_x.sym_size(1);
  if (const Argument& shared = a.shared_expert_x; shared.defined()) {
    call.check_like({shared.name, shared.dim() == 3 ? shared.flatten(0, 1) : Tensor(shared)},
                    {tokens, width}, dtype);
  }
  if (a.copy_expert_num + a.const_expert_num > 0) call.check_like(a.ori_x, {tokens, width}, dtype);
  if (a.const_expert_num == 0) return;
  for (const Argument* each :
       {&a.const_expert_alpha_1, &a.const_expert_alpha_2, &a.const_expert_v}) {
    call.check_like(*each, {a.const_expert_num, width}, dtype);
  }
}

// [ranks, local experts], from where the runs end in expand_x.
Indices read_runs(const Call& call, const args::Distribute& a, int64_t experts) {
  const Indices ends =
      read_indices(a.ep_send_counts.flatten().narrow(0, 0, a.ep_world_size * experts));
  Indices counts(ends.size());
  int64_t begin = 0;
  for (int64_t i = 0; i < std::ssize(ends); ++i) {
    call.check(ends[i] >= begin && ends[i] <= a.expand_x.size(0), kOpsValue,
               "ep_send_counts must hold running totals within the ", a.expand_x.size(0),
               " rows of expand_x, but entry ", i, " is ", ends[i]);
    counts[i % a.ep_world_size * experts + i / a.ep_world_size] = ends[i] - begin;
    begin = ends[i];
  }
  return counts;
}

// Each of two ranks has a part of the sum for the rows of both.
Tensor summed_over_pair(const Call& call, const Ranks& pair, const Tensor& rows,
                        const Indices& own) {
  const Indices counts = counts_of_pair(pair, own);
  const Indices places = inverse_of(order_by_columns(counts, std::ssize(own)));
  call.check(std::ssize(places) <= rows.size(0), kOpsParam, "expand_x must have the ",
             places.size(), " rows of both tensor-parallel ranks, but has ", rows.size(0));
  const Tensor by_rank = gathered_rows(call, rows, places);
  const int64_t mine = row_sums(counts, 2).front();
  return swap_rows(pair, by_rank.slice(0, mine), mine).add_(by_rank.slice(0, 0, mine));
}

// The rows of this rank's tokens, by slot.
Tensor returned_rows(const Call& call, const args::Distribute& a, const Placement& placement,
                     const Route& route) {
  const int64_t experts = placement.local_experts();
  const Indices runs = read_runs(call, a, experts);
  const Ranks ranks = placement.ranks();
  Tensor rows = a.expand_x;
  if (const std::optional<Ranks> pair = placement.tensor_parallel_pair()) {
    rows = summed_over_pair(call, *pair, rows, column_sums(runs, experts));
  }
  return ranks.all_to_all(gathered_rows(call, rows, inverse_of(order_by_columns(runs, experts))),
                          row_sums(runs, ranks.size()), row_sums(route.counts, ranks.size()));
}

// Where each copy's row lies among those that return.
Indices rows_of_copies(const Call& call, const args::Distribute& a, const Route& route) {
  const Indices places = read_indices(a.expand_idx.flatten().narrow(0, 0, a.expert_ids.numel()));
  Indices starts(route.counts.size());
  std::exclusive_scan(route.counts.begin(), route.counts.end(), starts.begin(), int64_t{0});
  Indices rows;
  for (const Copy& copy : route.sent) {
    const bool shared = copy.choice == Copy::kShared;
    const int64_t place = shared ? std::ssize(rows) - starts[copy.slot] : places[copy.choice];
    if (place < 0 || place >= route.counts[copy.slot]) {
      call.fail(kOpsValue, a.expand_idx.name, " must be what dispatch gave for these expert_ids, ",
                "but entry ", copy.choice, " is ", place);
    }
    rows.push_back(starts[copy.slot] + place);
  }
  return rows;
}

// Adds, in float32, the shared expert's rows and what the experts without weights give.
void add_local_terms(const Call& call, const args::Distribute& a, const Route& route,
                     const std::vector<float>& weights, const Tensor& sums) {
  if (a.shared_expert_x.defined()) {
    Indices active(sums.size(0));
    for (int64_t i = 0; i < sums.size(0); ++i) active[i] = route.is_active[i] ? i : kNoRow;
    sums.add_(gathered_rows(call, a.shared_expert_x.flatten(0, -2), active));
  }
  const int64_t first_copying = a.moe_expert_num + a.zero_expert_num;
  for (const auto& [token, choice, expert] : route.kept) {
    if (expert < first_copying) continue;
    Tensor row = a.ori_x[token].to(at::kFloat);
    if (const int64_t constant = expert - first_copying - a.copy_expert_num; constant >= 0) {
      row.mul_(a.const_expert_alpha_1[constant])
          .addcmul_(a.const_expert_alpha_2[constant], a.const_expert_v[constant]);
    }
    sums[token].add_(row, weights[choice]);
  }
}

// In float32 if that is asked for or saves a rounding, and otherwise in the dtype of expand_x.
Tensor combined(const Call& call, const args::Distribute& a, const Placement& placement,
                bool wide) {
  const Route route = placement.route();
  const Indices places = rows_of_copies(call, a, route);
  Tensor rows = returned_rows(call, a, placement, route);
  const bool has_local_terms = a.shared_expert_x.defined() || !route.kept.empty();
  if (wide || has_local_terms) rows = rows.to(at::kFloat);

  const std::vector<float> weights = floats_of(a.expert_scales, 1);
  kernels::RowMix by_copy;
  for (const Copy& copy : route.sent) {
    by_copy.terms.push_back({copy.token, copy.choice == Copy::kShared ? 1 : weights[copy.choice]});
    by_copy.end_row();
  }
  kernels::RowMix by_token = by_copy.transposed(a.expert_ids.size(0));
  for (kernels::RowMix::Term& term : by_token.terms) term.row = places[term.row];
  Tensor sums = call.empty({a.expert_ids.size(0), rows.size(1)}, rows.scalar_type());
  mix_rows(by_token, rows, sums);
  add_local_terms(call, a, route, weights, sums);
  return sums;
}

}  // namespace

Tensor combine(const Call& call, const args::Distribute& a) {
  const Placement placement(call, a);
  check_combine(call, a, placement);
  if (call.is_meta()) {
    return call.empty({a.expert_ids.sym_size(0), a.expand_x.sym_size(1)}, a.expand_x.scalar_type());
  }
  return rounded_like(combined(call, a, placement, /*wide=*/false), a.expand_x);
}

ThreeTensors moe_distribute_combine_add_rms_norm(const Call& call, const args::Distribute& a) {
  const Placement placement(call, a);
  check_combine(call, a, placement);
  const c10::SymInt tokens = a.expert_ids.sym_size(0);
  call.check_like(a.residual_x, {tokens, 1, a.expand_x.sym_size(1)}, a.expand_x.scalar_type());
  call.check_like(a.gamma, {a.expand_x.sym_size(1)}, a.expand_x.scalar_type());
  Tensor y = call.empty_like(a.residual_x);
  Tensor rstd = call.empty({tokens, 1, 1}, at::kFloat);
  Tensor sum = call.empty_like(y);
  if (call.is_meta()) return {y, rstd, sum};

  const Tensor x = combined(call, a, placement, /*wide=*/true).unsqueeze(1).add_(a.residual_x);
  rstd.copy_(x.square().mean(2, true).add_(a.norm_eps).rsqrt_());
  return {y.copy_(x.mul(rstd).mul_(a.gamma)), rstd, sum.copy_(x)};
}

}  // namespace foothill::ops::expert_parallel
