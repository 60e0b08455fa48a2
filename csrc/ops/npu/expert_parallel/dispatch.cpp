// Sends each token to the ranks of its experts.
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "ops/framework/experts/row_quantizer.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/npu/expert_parallel/placement.h"
#include "runtime/machine.h"

namespace foothill::ops::expert_parallel {
namespace {

using Dispatched = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

enum QuantMode : int64_t { kNone, kStatic, kPerToken, kPerGroup, kMicroscaled, kClippedMx };

// The card's second version has room for this many numbers about each row.
constexpr int64_t kAssistsPerRow = 128;

// The encoding of the rows that travel.
Encoding check_tokens(const Call& call, const args::Distribute& a, const Placement& placement) {
  check_matrix(call, a.x);
  call.check_shape(a.x, {a.expert_ids.sym_size(0), a.x.sym_size(1)});
  const Encoding x = encoding_in(call, a.x, "x_dtype", a.x_dtype);
  if (a.scales.defined()) encoding_in(call, a.scales, "scales_dtype", a.scales_dtype);
  if (a.quant_mode == kNone) {
    call.check(!a.y_dtype || encoding_named(call, "y_dtype", *a.y_dtype) == x, kOpsType,
               "with quant_mode 0, y_dtype must be that of x, ", x.name());
    const bool quantised = x.is_float8() || x.is_float4() || a.x.scalar_type() == at::kInt;
    if (!quantised) call.check_dtype(a.x, {at::kHalf, at::kBFloat16});
    if (x.is_float8() || x.is_float4()) require_encoding(call, x);
    call.check(quantised == a.scales.defined(), kOpsParam,
               "with quant_mode 0, scales go with a quantised x and no other, but x is ", x.name());
    if (!quantised) return x;
    call.check_dtype(a.scales, {at::kFloat, at::kFloat8_e8m0fnu, at::kByte});
    call.check(a.scales.dim() > 0 && a.scales.sym_size(0) == a.x.sym_size(0), kOpsParam,
               "scales must have a row for each token, but has shape ", a.scales.sym_sizes());
    return x;
  }
  if (a.quant_mode == kClippedMx) {
    runtime::not_implemented(c10::str(call.op(), " with quant_mode 5, which is unpublished"));
  }
  call.check_dtype(a.x, {at::kHalf, at::kBFloat16});
  if (a.scales.defined() || a.quant_mode == kStatic) {
    call.check_dtype(a.scales, {at::kFloat});
    call.check_broadcasts(a.scales, {placement.experts(), a.x.sym_size(1)});
  }
  const Encoding to = a.y_dtype ? encoding_named(call, "y_dtype", *a.y_dtype) : kInt8;
  call.check(a.quant_mode == kMicroscaled
                 ? to.is_float4() || to.is(Code::kE4M3) || to.is(Code::kE5M2)
                 : to.is_float8() || to.is(Code::kInt8),
             kOpsType, "quant_mode ", a.quant_mode, " cannot give the y_dtype ", to.name());
  require_encoding(call, to);
  return to;
}

// The rows that leave, and their scales if they have any. Meta tensors give none.
Quantized outgoing_rows(const Call& call, const args::Distribute& a, const Placement& placement,
                        const Encoding& to, const std::vector<Copy>& copies) {
  Indices tokens(copies.size());
  std::ranges::transform(copies, tokens.begin(), &Copy::token);
  Tensor rows = gathered_rows(call, a.x, tokens);
  if (a.quant_mode == kNone) {
    return {rows, a.scales.defined() ? gathered_rows(call, a.scales, tokens) : Tensor()};
  }
  if (a.scales.defined()) {
    Indices experts;
    for (const Copy& copy : copies) experts.push_back(placement.expert_in(copy.slot));
    const Tensor smooth = a.scales.expand_symint({placement.experts(), a.x.sym_size(1)});
    rows = gathered_rows(call, smooth, experts).mul_(rows);
  }
  if (a.quant_mode == kStatic) return {encoded(call, rows, to), Tensor()};
  constexpr Scales kKinds[] = {Scales::kRows, Scales::kBlocks, Scales::kMx};
  return RowQuantizer{to, kKinds[a.quant_mode - kPerToken]}(call, rows);
}

// Learns how many rows come from whom, and then brings any tensor's rows, sorted by expert.
class Delivery {
 public:
  Delivery(const Call& call, const Placement& placement, const Route& route)
      : call_(call),
        ranks_(placement.ranks()),
        pair_(placement.tensor_parallel_pair()),
        sent_(row_sums(route.counts, ranks_.size())) {
    const int64_t width = placement.experts_per_rank();
    const int64_t batch = placement.global_batch().expect_int();
    Indices message;
    for (auto row = route.counts.begin(); row != route.counts.end(); row += width) {
      message.push_back(batch);
      message.insert(message.end(), row, row + width);
    }
    const Indices answer = ranks_.all_to_all(message);
    for (auto row = answer.begin(); row != answer.end(); row += width + 1) {
      call.check(*row == batch, kOpsValue,
                 "ranks with different numbers of tokens need one global_bs, but it comes to ",
                 batch, " here and ", *row, " on another");
      counts_.insert(counts_.end(), row + 1, row + 1 + placement.local_experts());
    }
    order_ = order_by_columns(counts_, placement.local_experts());
    totals_ = column_sums(counts_, placement.local_experts());
    if (pair_) pair_counts_ = counts_of_pair(*pair_, totals_);
  }

  Tensor bring(const Tensor& rows) const {
    Tensor own = gathered_rows(
        call_, ranks_.all_to_all(rows, sent_, row_sums(counts_, ranks_.size())), order_);
    if (!pair_) return own;
    const Tensor other = swap_rows(*pair_, own, row_sums(pair_counts_, 2).back());
    return gathered_rows(call_, at::cat({own, other}),
                         order_by_columns(pair_counts_, std::ssize(totals_)));
  }

  Indices rows_of_experts() const {
    return pair_ ? column_sums(pair_counts_, std::ssize(totals_)) : totals_;
  }

  // In the order of the tensor-parallel ranks.
  Indices rows_of_pair() const {
    if (!pair_) return {std::ssize(order_)};
    Indices rows = row_sums(pair_counts_, 2);
    if (pair_->rank() == 1) std::ranges::reverse(rows);
    return rows;
  }

  // Where each run ends, by expert and then by the rank that sent it.
  Indices ends_of_runs() const {
    Indices ends;
    int64_t end = 0;
    for (size_t expert = 0; expert < totals_.size(); ++expert) {
      for (size_t run = expert; run < counts_.size(); run += totals_.size()) {
        ends.push_back(end += counts_[run]);
      }
    }
    return ends;
  }

 private:
  const Call& call_;
  Ranks ranks_;
  std::optional<Ranks> pair_;
  Indices sent_;    // To each rank.
  Indices counts_;  // [ranks, local experts]
  Indices order_;
  Indices totals_;  // Of each local expert.
  Indices pair_counts_;
};

// Each copy's number among those that this rank sends to the same expert.
Indices places_in_runs(const Route& route, int64_t choices) {
  Indices places(choices);
  Indices seen(route.counts.size());
  for (const Copy& copy : route.sent) {
    if (copy.choice != Copy::kShared) places[copy.choice] = seen[copy.slot]++;
  }
  return places;
}

// Each copy's weight. A shared expert's is 1.
Tensor weights_of(const Call& call, const Tensor& expert_scales, const Route& route) {
  Indices choices;
  for (const Copy& copy : route.sent) choices.push_back(copy.choice - Copy::kShared);
  const Tensor one = call.empty({1}, at::kFloat).fill_(1);
  return gathered_rows(call, at::cat({one, expert_scales.flatten()}), choices);
}

Dispatched dispatch(const Call& call, const args::Distribute& a, bool second_version) {
  const Placement placement(call, a);
  const Encoding to = check_tokens(call, a, placement);
  const Route route = call.is_meta() ? Route() : placement.route();
  const auto [rows, row_scales] = outgoing_rows(call, a, placement, to, route.sent);

  const auto zeros = [&](const c10::SymInt& size, at::ScalarType dtype) {
    return call.empty({size}, dtype).zero_();
  };
  const c10::SymInt most = placement.most_rows();
  const int64_t pair = std::max<int64_t>(a.tp_world_size, 1);
  const c10::SymInt choices = a.expert_ids.sym_numel();
  const int64_t experts =
      a.elastic_info.defined() ? placement.experts_per_rank() : placement.local_experts();
  c10::SymInt runs = a.ep_world_size * experts * pair;
  if (a.expert_scales.defined() && (!second_version || runtime::supports(chips::kAclopKernels))) {
    // The card keeps notes here for sums within each server of eight.
    runs = placement.global_batch() * a.expert_ids.sym_size(1) * (2 * (a.ep_world_size / 8)) + runs;
  }
  Tensor expand_idx =
      zeros(second_version ? choices.max(most * kAssistsPerRow) : choices, at::kInt);
  Tensor token_nums = zeros(experts, at::kLong);
  Tensor ep_counts = zeros(runs, at::kInt);
  Tensor tp_counts = zeros(a.tp_world_size, at::kInt);

  std::optional<Delivery> delivery;
  if (!call.is_meta()) delivery.emplace(call, placement, route);
  const auto arrived = [&](const Tensor& sent, const c10::SymInt& room) {
    if (!sent.defined()) return zeros(room, at::kFloat);
    if (!delivery) return gathered_rows(call, sent, {}, room);
    const Tensor received = delivery->bring(sent);
    Indices sources(room.expect_int(), kNoRow);
    std::iota(sources.begin(), sources.begin() + std::min(received.size(0), std::ssize(sources)),
              0);
    return gathered_rows(call, received, sources);
  };
  Tensor expand_x = arrived(rows, most * pair);
  Tensor scales = arrived(row_scales, most * pair);
  if (a.y_dtype && to.is(Code::kE2M1)) expand_x = expand_x.view(at::kFloat4_e2m1fn_x2);
  if (a.quant_mode == kMicroscaled) scales = scales.view(at::kFloat8_e8m0fnu);
  const bool weighs = delivery && a.expert_scales.defined();
  Tensor weights = arrived(weighs ? weights_of(call, a.expert_scales, route) : Tensor(), most);
  if (delivery) {
    // Only now, so that no other rank is left waiting.
    Indices counts = delivery->rows_of_experts();
    const int64_t received = std::reduce(counts.begin(), counts.end());
    call.check(received <= expand_x.size(0), kOpsValue,
               "a token must not name an expert twice: ", received, " rows arrived, with room for ",
               expand_x.size(0));
    counts.resize(experts);
    if (a.expert_token_nums_type == 0)
      std::partial_sum(counts.begin(), counts.end(), counts.begin());
    write_indices(counts, token_nums);
    write_indices(places_in_runs(route, a.expert_ids.numel()), expand_idx);
    write_indices(delivery->ends_of_runs(), ep_counts);
    if (a.tp_world_size > 0) write_indices(delivery->rows_of_pair(), tp_counts);
  }
  return {expand_x, scales, expand_idx, token_nums, ep_counts, tp_counts, weights};
}

}  // namespace

Dispatched moe_distribute_dispatch(const Call& call, const args::Distribute& a) {
  args::Distribute general = a;
  if (a.scales.defined() && a.quant_mode == kNone) general.quant_mode = kStatic;
  return dispatch(call, general, /*second_version=*/false);
}

Dispatched moe_distribute_dispatch_v2(const Call& call, const args::Distribute& a) {
  return dispatch(call, a, /*second_version=*/true);
}

Tensor distribute_barrier(const Call& call, const args::DistributeBarrier& a) {
  Tensor result = call.empty_like(a.x_ref);
  if (call.is_meta()) return result;
  const Ranks ranks(call, a.group, "world_size", a.world_size);
  check_elastic_info(call, a.elastic_info, a.world_size);
  ranks.barrier();
  return result.copy_(a.x_ref);
}

}  // namespace foothill::ops::expert_parallel
