// Routing for inference: each token's choice of experts, and the rows that the experts receive.
#include <ATen/ops/arange.h>
#include <ATen/ops/softmax.h>

#include "chips/fused_capabilities.h"
#include "kernels/quantize/quantize.h"
#include "ops/framework/define.h"
#include "ops/npu/experts/indices.h"
#include "ops/npu/quant/formats.h"
#include "runtime/machine.h"

namespace foothill::ops::experts {
namespace {

using kernels::kNoRow;

std::tuple<Tensor, Tensor, Tensor> gating_top_k_softmax(const Tensor& x,
                                                        const OptionalTensor& finished, int64_t k) {
  const Call call("npu_moe_gating_top_k_softmax", {{"x", x}, {"finished", finished}});
  call.require(chips::kExpertRouting);
  call.choose(Kernels::kAclnnOnly);
  check_float(call, "x", x);
  call.check(x.dim() == 2 || x.dim() == 3, kOpsParam, "x must be 2-D or 3-D, but has shape ",
             x.sym_sizes());
  call.check(k > 0 && k <= x.sym_size(-1), kOpsValue, "k must be from 1 to the number of experts, ",
             x.sym_size(-1), ", but got ", k);
  call.refuse_unless(k <= 1024, kPtaAcl, "k must be at most 1024, but got ", k);
  c10::SymDimVector sizes(x.sym_sizes().begin(), x.sym_sizes().end() - 1);
  const Tensor done = finished.value_or(Tensor());
  if (done.defined()) {
    call.check_dtype("finished", done, {at::kBool});
    check_shape(call, "finished", done, sizes);
  }
  sizes.emplace_back(k);
  Tensor y = call.empty(sizes, x.scalar_type());
  Tensor expert_idx = call.empty(sizes, at::kInt);
  Tensor row_idx = call.empty(sizes, at::kInt);
  if (x.is_meta()) return {y, expert_idx, row_idx};

  // Ties are judged after rounding, and go to the lower index.
  const Tensor shares = at::softmax(x, -1, at::kFloat).to(x.scalar_type());
  const auto [sorted, order] = shares.sort(/*stable=*/true, -1, /*descending=*/true);
  y.copy_(sorted.narrow(-1, 0, k));
  expert_idx.copy_(order.narrow(-1, 0, k));
  if (done.defined()) expert_idx.masked_fill_(done.unsqueeze(-1), x.size(-1));
  const int64_t rows = y.numel() / k;
  row_idx.view({rows, k}).copy_(at::arange(y.numel(), row_idx.options()).view({k, rows}).t());
  return {y, expert_idx, row_idx};
}

enum QuantMode : int64_t { kUnquantised = -1, kStatic = 0, kDynamic = 1, kLastQuantMode = 17 };
enum CountType : int64_t { kRunningTotals = 0, kCounts = 1, kPairs = 2 };

struct Routing {
  int64_t active_num;
  int64_t capacity;
  int64_t expert_num;
  int64_t drop_pad_mode;
  int64_t count_type;
  int64_t quant_mode;
  int64_t row_idx_type;
  int64_t first = 0;  // The active experts are those from `first` up to `last`.
  int64_t last = 0;

  int64_t active() const { return last - first; }
  bool pads() const { return drop_pad_mode == 1; }
};

void check_modes(const Call& call, const Routing& r) {
  const auto check_range = [&](std::string_view name, int64_t value, int64_t least, int64_t most) {
    call.check(value >= least && value <= most, kOpsValue, name, " must be from ", least, " to ",
               most, ", but got ", value);
  };
  check_range("active_num", r.active_num, -1, INT64_MAX);
  check_range("expert_num", r.expert_num, -1, 1 << 20);
  check_range("drop_pad_mode", r.drop_pad_mode, 0, 1);
  check_range("expert_tokens_num_type", r.count_type, kRunningTotals, kPairs);
  check_range("quant_mode", r.quant_mode, kUnquantised, kLastQuantMode);
  check_range("row_idx_type", r.row_idx_type, 0, 1);
  if (r.quant_mode > kDynamic) {
    runtime::not_implemented(c10::str(call.op(), " with quant_mode ", r.quant_mode));
  }
}

void check_experts(const Call& call, const Routing& r, const c10::SymInt& rows) {
  const bool counted = r.expert_num > 0;
  call.check(r.first >= 0 && r.first < r.last && r.last <= (counted ? r.expert_num : 1 << 20),
             kOpsValue, "active_expert_range must be a rising pair within expert_num (",
             r.expert_num, "), but is [", r.first, ", ", r.last, ")");
  call.check(counted || r.count_type != kPairs, kOpsValue,
             "expert_tokens_num_type 2 needs a positive expert_num, but got ", r.expert_num);
  const int64_t most = r.count_type == kPairs ? 5120 : 10240;
  call.refuse_unless(std::max(r.expert_num, r.last) <= most, kPtaAcl, "there may be at most ", most,
                     " experts, but there are ", std::max(r.expert_num, r.last));
  if (!r.pads()) return;
  call.check(r.active() == r.expert_num && r.row_idx_type == 0, kOpsValue,
             "drop_pad_mode 1 needs all ", r.expert_num,
             " experts active and row_idx_type 0, but got ", r.active(), " and ", r.row_idx_type);
  call.check(r.capacity > 0 && r.capacity <= INT32_MAX / r.expert_num, kOpsValue,
             "expert_capacity must be positive, and int32 must number all its rows, but got ",
             r.capacity);
  call.refuse_unless(r.capacity < rows, kPtaAcl, "expert_capacity must be below the ", rows,
                     " rows of x, but got ", r.capacity);
}

void check_scales(const Call& call, const Routing& r, const Tensor& x, const Tensor& scale,
                  const Tensor& offset) {
  for (const auto& [name, tensor] : {std::pair{"scale", &scale}, std::pair{"offset", &offset}}) {
    if (tensor->defined()) call.check_dtype(name, *tensor, {at::kFloat});
  }
  if (r.quant_mode != kUnquantised || x.scalar_type() != at::kChar) check_float(call, "x", x);
  if (r.quant_mode != kUnquantised || x.scalar_type() == at::kChar) {
    call.require(chips::kFullExpertRouting);
  }
  if (r.quant_mode == kStatic) {
    call.check(scale.defined() && offset.defined(), kOpsParam,
               "quant_mode 0 needs both scale and offset");
    check_shape(call, "scale", scale, {1});
    return check_shape(call, "offset", offset, {1});
  }
  call.check(!offset.defined(), kOpsParam, "offset needs quant_mode 0, but that is ", r.quant_mode);
  if (!scale.defined()) return;
  if (r.quant_mode == kUnquantised) return check_shape(call, "scale", scale, {x.sym_size(0)});
  const bool shared = scale.dim() == 2 && scale.sym_size(0) == 1;
  check_shape(call, "scale", scale, {shared ? 1 : r.active(), x.sym_size(1)});
}

// Where each copy of a token goes.
struct Plan {
  Indices tokens;   // For each row of the result, or kNoRow.
  Indices experts;  // Likewise, counted from the first active one.
  Indices counts;   // For each active expert, before any is dropped.
};

Plan plan_rows(const Routing& r, const Tensor& expert_idx, int64_t rows, const Tensor& row_idx) {
  const Indices experts = read_indices(expert_idx);
  Plan plan{Indices(rows, kNoRow), Indices(rows, kNoRow), Indices(r.active())};
  auto* places = row_idx.mutable_data_ptr<int32_t>();
  std::fill_n(places, experts.size(), -1);
  int64_t sorted = 0;
  for (const int64_t copy : stable_order(experts)) {
    const int64_t expert = experts[copy] - r.first;
    if (expert < 0 || expert >= r.active()) continue;
    const int64_t slot = plan.counts[expert]++;
    if (r.pads() && slot >= r.capacity) continue;
    const int64_t row = r.pads() ? expert * r.capacity + slot : sorted++;
    places[r.row_idx_type == 0 ? copy : row] =
        static_cast<int32_t>(r.row_idx_type == 0 ? row : copy);
    if (row >= rows) continue;
    plan.tokens[row] = copy / expert_idx.size(1);
    plan.experts[row] = expert;
  }
  return plan;
}

void write_counts(const Routing& r, const Indices& counts, const Tensor& result) {
  auto* to = result.mutable_data_ptr<int64_t>();
  std::fill_n(to, result.numel(), 0);
  if (r.count_type == kRunningTotals) std::partial_sum(counts.begin(), counts.end(), to);
  if (r.count_type == kCounts) std::ranges::copy(counts, to);
  for (int64_t expert = 0; r.count_type == kPairs && expert < r.active(); ++expert) {
    if (counts[expert] == 0) continue;
    *to++ = r.first + expert;
    *to++ = counts[expert];
  }
}

void expand_rows(const Call& call, const Routing& r, const Plan& plan, const Tensor& x,
                 const Tensor& scale, const Tensor& offset, const Tensor& expanded,
                 const Tensor& scales) {
  const int64_t rows = std::ssize(plan.tokens);
  if (r.quant_mode == kUnquantised) {
    if (scale.defined()) gather_rows(scale.unsqueeze(1), plan.tokens, scales);
    return gather_rows(x, plan.tokens, expanded);
  }
  if (expanded.numel() == 0) return;
  if (r.quant_mode == kStatic) {
    const Tensor codes = call.empty(x.sizes(), at::kChar);
    kernels::quantize(
        read(x.contiguous()), {scale.const_data_ptr<float>(), offset.const_data_ptr<float>()},
        kernels::Scaling::kMultiply, quant::write_codes(codes, quant::format_of(at::kChar)),
        codes.numel(), torch_threads());
    return gather_rows(codes, plan.tokens, expanded);
  }
  Tensor values = call.empty({rows, x.size(1)}, x.scalar_type());
  gather_rows(x, plan.tokens, values);
  if (scale.defined()) {
    const Tensor smooth = call.empty(values.sizes(), at::kFloat);
    gather_rows(scale.expand({r.active(), -1}), plan.experts, smooth);
    values = smooth.mul_(values);
  }
  kernels::quantize_rows(read(values),
                         {.rows = rows,
                          .columns = x.size(1),
                          .bottom = -128,
                          .top = 127,
                          .scale = scales.mutable_data_ptr<float>()},
                         quant::write_codes(expanded, quant::format_of(at::kChar)),
                         torch_threads());
}

// The counts cost little, so they are filled whatever expert_tokens_num_flag says.
std::tuple<Tensor, Tensor, Tensor, Tensor> init_routing(
    const Tensor& x, const Tensor& expert_idx, const OptionalTensor& scale,
    const OptionalTensor& offset, int64_t active_num, int64_t expert_capacity, int64_t expert_num,
    int64_t drop_pad_mode, int64_t expert_tokens_num_type, bool /*expert_tokens_num_flag*/,
    int64_t quant_mode, at::IntArrayRef active_expert_range, int64_t row_idx_type,
    std::optional<int64_t> x_dtype) {
  const Call call("npu_moe_init_routing_v2",
                  {{"x", x}, {"expert_idx", expert_idx}, {"scale", scale}, {"offset", offset}});
  call.require(chips::kInitRouting);
  call.choose(Kernels::kAclnnOnly);
  Routing r{active_num, expert_capacity, expert_num, drop_pad_mode, expert_tokens_num_type,
            quant_mode, row_idx_type};
  check_modes(call, r);
  if (x_dtype &&
      quant::format_named(call, "x_dtype", *x_dtype) != quant::format_of(x.scalar_type())) {
    runtime::not_implemented("npu_moe_init_routing_v2 with an x_dtype other than x's own");
  }
  // The 310P's kernel has one mode, and gives counts in the place of scales.
  const bool reduced = !runtime::supports(chips::kFullExpertRouting) &&
                       quant_mode == kUnquantised && runtime::supports(chips::kInitRouting);
  if (reduced) {
    r.drop_pad_mode = 0;
    r.count_type = kRunningTotals;
  }
  call.check(active_expert_range.empty() || active_expert_range.size() == 2, kOpsParam,
             "active_expert_range must have two entries, but got ", active_expert_range);
  r.first = active_expert_range.empty() ? 0 : active_expert_range[0];
  r.last = active_expert_range.empty() ? expert_num : active_expert_range[1];
  check_matrix(call, "x", x);
  check_matrix(call, "expert_idx", expert_idx);
  call.check_dtype("expert_idx", expert_idx, {at::kInt});
  check_shape(call, "expert_idx", expert_idx, {x.sym_size(0), expert_idx.sym_size(1)});
  const c10::SymInt copies = expert_idx.sym_numel();
  call.check(copies <= INT32_MAX, kOpsParam, "int32 cannot number ", copies, " copies of tokens");
  check_experts(call, r, x.sym_size(0));
  const Tensor dense_scale = dense(scale);
  const Tensor dense_offset = dense(offset);
  check_scales(call, r, x, dense_scale, dense_offset);

  const c10::SymInt rows = r.pads()         ? c10::SymInt(expert_num * r.capacity)
                           : active_num > 0 ? copies.min(active_num)
                                            : copies;
  Tensor expanded = call.empty(r.pads() ? c10::SymDimVector{expert_num, r.capacity, x.sym_size(1)}
                                        : c10::SymDimVector{rows, x.sym_size(1)},
                               quant_mode == kUnquantised ? x.scalar_type() : at::kChar);
  Tensor row_idx = call.empty({copies}, at::kInt);
  Tensor counts = r.count_type == kPairs ? call.empty({expert_num, int64_t{2}}, at::kLong)
                                         : call.empty({r.active()}, at::kLong);
  Tensor scales = reduced ? call.empty({std::max(expert_num, r.last)}, at::kFloat)
                          : call.empty({rows}, at::kFloat);
  if (x.is_meta()) return {expanded, row_idx, counts, scales};

  const Plan plan = plan_rows(r, expert_idx, rows.expect_int(), row_idx);
  write_counts(r, plan.counts, counts);
  scales.zero_();
  expand_rows(call, r, plan, x, reduced ? Tensor() : dense_scale, dense_offset, expanded, scales);
  if (reduced) std::ranges::copy(plan.counts, scales.mutable_data_ptr<float>() + r.first);
  return {expanded, row_idx, counts, scales};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_for_inference<gating_top_k_softmax>(
      m,
      "npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) "
      "-> (Tensor, Tensor, Tensor)");
  define_for_inference<init_routing>(
      m,
      "npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, "
      "Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1, "
      "int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, "
      "int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None) "
      "-> (Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace foothill::ops::experts
