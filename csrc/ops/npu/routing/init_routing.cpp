// npu_moe_init_routing_v2: the rows that the experts receive, for inference.
#include <algorithm>
#include <numeric>

#include "kernels/quantize/quantize.h"
#include "ops/framework/encoding.h"
#include "ops/npu/routing/operators.h"
#include "ops/npu/routing/token_rows.h"
#include "runtime/machine.h"

namespace foothill::ops::routing {
namespace {

enum QuantMode : int64_t { kUnquantised = -1, kStatic = 0, kDynamic = 1, kLastQuantMode = 17 };
enum CountType : int64_t { kRunningTotals = 0, kCounts = 1, kExpertsAndCounts = 2 };

constexpr int64_t kMostExperts = 1 << 20;  // Far above any card's limit.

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
  const auto check_range = [&](std::string_view name, int64_t value, int64_t least, int64_t most) {
    call.check(value >= least && value <= most, kOpsValue, name, " must be from ", least, " to ",
               most, ", but got ", value);
  };
  check_range("active_num", a.active_num, -1, INT64_MAX);
  check_range("expert_num", a.expert_num, -1, kMostExperts);
  check_range("quant_mode", a.quant_mode, kUnquantised, kLastQuantMode);
  if (a.quant_mode > kDynamic) {
    runtime::not_implemented(c10::str(call.op(), " with quant_mode ", a.quant_mode));
  }
  if (a.x_dtype && encoding_named(call, "x_dtype", *a.x_dtype) != encoding_of(a.x.scalar_type())) {
    runtime::not_implemented("npu_moe_init_routing_v2 with an x_dtype other than x's own");
  }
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

void check_scales(const Call& call, const Routing& r) {
  if (r.quant_mode != kUnquantised) call.check_float(r.x);
  if (r.quant_mode == kStatic) {
    call.check(r.scale.defined() && r.offset.defined(), kOpsParam,
               "quant_mode 0 needs both scale and offset");
    call.check_shape(r.scale, {1});
    return call.check_shape(r.offset, {1});
  }
  call.check(!r.offset.defined(), kOpsParam, "offset needs quant_mode 0, but that is ",
             r.quant_mode);
  if (!r.scale.defined()) return;
  if (r.quant_mode == kUnquantised) return call.check_shape(r.scale, {r.x.sym_size(0)});
  const bool shared = r.scale.dim() == 2 && r.scale.sym_size(0) == 1;
  call.check_shape(r.scale, {shared ? 1 : r.active(), r.x.sym_size(1)});
}

// Where each copy of a token goes.
struct Plan {
  Indices tokens;   // For each row of the result, or kNoRow.
  Indices experts;  // Likewise, counted from the first active one.
  Indices counts;   // For each active expert, before any is dropped.
};

Plan plan_rows(const Call& call, const Routing& r, int64_t rows, const Tensor& row_idx) {
  // A map of experts gives -1 for those of other ranks, and gating gives expert_num for a finished
  // token.
  const Indices experts =
      read_indices(call, r.expert_idx, -1, r.expert_num > 0 ? r.expert_num : kMostExperts);
  Plan plan{Indices(rows, kNoRow), Indices(rows, kNoRow), Indices(r.active())};
  auto* places = row_idx.mutable_data_ptr<int32_t>();
  std::fill_n(places, experts.size(), -1);
  int64_t sorted = 0;
  for (const int64_t copy : stable_order(experts)) {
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

void expand_rows(const Call& call, const Routing& r, const Plan& plan, const Tensor& expanded,
                 const Tensor& scales) {
  if (r.quant_mode == kUnquantised) {
    if (r.scale.defined() && !r.reduced) gather_rows(r.scale.unsqueeze(1), plan.tokens, scales);
    return gather_rows(r.x, plan.tokens, expanded);
  }
  if (expanded.numel() == 0) return;
  if (r.quant_mode == kStatic) {
    const Tensor codes = call.empty(r.x.sizes(), at::kChar);
    kernels::quantize(
        read(r.x.contiguous()), {r.scale.const_data_ptr<float>(), r.offset.const_data_ptr<float>()},
        kernels::Scaling::kMultiply, write_codes(codes, kInt8), codes.numel(), torch_threads());
    return gather_rows(codes, plan.tokens, expanded);
  }
  const int64_t rows = std::ssize(plan.tokens);
  Tensor values = call.empty({rows, r.x.size(1)}, r.x.scalar_type());
  gather_rows(r.x, plan.tokens, values);
  if (r.scale.defined()) {
    const Tensor smooth = call.empty(values.sizes(), at::kFloat);
    gather_rows(r.scale.expand({r.active(), -1}), plan.experts, smooth);
    values = smooth.mul_(values);
  }
  kernels::quantize_rows(read(values),
                         {.rows = rows,
                          .columns = r.x.size(1),
                          .bottom = -128,
                          .top = 127,
                          .scale = scales.mutable_data_ptr<float>()},
                         write_codes(expanded, kInt8), torch_threads());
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
  check_scales(call, r);

  const c10::SymInt rows = r.pads             ? c10::SymInt(r.expert_num * r.expert_capacity)
                           : r.active_num > 0 ? copies.min(r.active_num)
                                              : copies;
  const c10::SymInt width = r.x.sym_size(1);
  Tensor expanded = call.empty(r.pads ? c10::SymDimVector{r.expert_num, r.expert_capacity, width}
                                      : c10::SymDimVector{rows, width},
                               r.quant_mode == kUnquantised ? r.x.scalar_type() : at::kChar);
  Tensor row_idx = call.empty({copies}, at::kInt);
  Tensor counts = r.count_type == kExpertsAndCounts
                      ? call.empty({r.expert_num, int64_t{2}}, at::kLong)
                      : call.empty({r.active()}, at::kLong);
  Tensor scales = r.reduced ? call.empty({std::max(r.expert_num, r.last)}, at::kInt)
                            : call.empty({rows}, at::kFloat);
  const at::ScalarType count_dtype = r.reduced ? at::kInt : at::kLong;
  if (call.is_meta()) return {expanded, row_idx, counts.to(count_dtype), scales};

  const Plan plan = plan_rows(call, r, rows.expect_int(), row_idx);
  write_counts(r, plan.counts, counts);
  expand_rows(call, r, plan, expanded, scales.zero_());
  if (r.reduced) {
    std::ranges::transform(plan.counts, scales.mutable_data_ptr<int32_t>() + r.first,
                           [](int64_t count) { return static_cast<int32_t>(count); });
  }
  return {expanded, row_idx, counts.to(count_dtype), scales};
}

}  // namespace foothill::ops::routing
