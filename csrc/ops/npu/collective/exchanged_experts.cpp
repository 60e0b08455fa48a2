// The grouped products that expert parallelism fuses with an all-to-all of uneven parts.
#include <numeric>

#include "ops/framework/collectives.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/npu/collective/operators.h"
#include "ops/npu/collective/scale_modes.h"

namespace foothill::ops::collective {
namespace {

// The routed experts' stacked product, and the shared expert's result if there is one.
struct Layer {
  Product routed;
  at::ScalarType dtype;
  Tensor shared;
};

bool has_shared_expert(const Call& call, const args::ExchangedExperts& a) {
  call.check(a.mm_x.defined() == a.mm_weight.defined(), kOpsParam,
             "mm_x and mm_weight must be both provided or both None");
  return a.mm_x.defined();
}

Layer float_layer(const Call& call, const args::ExchangedExperts& a) {
  const auto product = [&](const Argument& x, const Argument& weight, bool transposed) {
    call.check_dtype(weight, {x.scalar_type()});
    const Argument oriented(weight.name,
                            transposed && weight.dim() >= 2 ? weight.mT() : Tensor(weight));
    return Product{operand_of(call, x), operand_of(call, oriented)};
  };
  Layer layer{product(a.gmm_x, a.gmm_weight, a.trans_gmm_weight), a.gmm_x.scalar_type(), {}};
  if (has_shared_expert(call, a)) {
    layer.shared =
        product(a.mm_x, a.mm_weight, a.trans_mm_weight).result(call, a.mm_x.scalar_type());
  }
  return layer;
}

Layer quantised_layer(const Call& call, const args::ExchangedExperts& a) {
  // In steps: GCC 12 destroys a nested aggregate twice if a later member's initialiser throws.
  const at::ScalarType dtype = float_dtype_named(call, "gmm_y_dtype", a.gmm_y_dtype);
  const Product routed{.x = operand_of(call, a.gmm_x, a.gmm_x_scale, {"gmm_x_dtype", a.gmm_x_dtype},
                                       {"gmm_x_scale_dtype", a.gmm_x_scale_dtype}),
                       .weight = operand_of(call, a.gmm_weight, a.gmm_weight_scale,
                                            {"gmm_weight_dtype", a.gmm_weight_dtype},
                                            {"gmm_weight_scale_dtype", a.gmm_weight_scale_dtype}),
                       .group_sizes = a.group_size};
  Layer layer{routed, dtype, {}};
  check_scale_mode(call, "gmm_x_quant_mode", a.gmm_x_quant_mode, layer.routed.x);
  check_scale_mode(call, "gmm_weight_quant_mode", a.gmm_weight_quant_mode, layer.routed.weight);
  if (!has_shared_expert(call, a)) return layer;

  const Product shared{.x = operand_of(call, a.mm_x, a.mm_x_scale, {"mm_x_dtype", a.mm_x_dtype},
                                       {"mm_x_scale_dtype", a.mm_x_scale_dtype}),
                       .weight = operand_of(call, a.mm_weight, a.mm_weight_scale,
                                            {"mm_weight_dtype", a.mm_weight_dtype},
                                            {"mm_weight_scale_dtype", a.mm_weight_scale_dtype}),
                       .group_sizes = a.group_size};
  check_scale_mode(call, "mm_x_quant_mode", a.mm_x_quant_mode, shared.x);
  check_scale_mode(call, "mm_weight_quant_mode", a.mm_weight_quant_mode, shared.weight);
  call.check(a.mm_y_dtype.has_value(), kOpsParam, "mm_x needs mm_y_dtype");
  layer.shared =
      shared.result(call, float_dtype_named(call, "mm_y_dtype", a.mm_y_dtype.value_or(0)));
  return layer;
}

// Gives the shape of the routed experts' result.
c10::SymDimVector check_layer(const Call& call, const args::ExchangedExperts& a,
                              const Layer& layer) {
  const c10::SymInt n = layer.routed.check_stacked(call);
  check_range(call, "ep_world_size", a.ep_world_size, 1, INT16_MAX);
  const auto total_of = [&](const Named<at::IntArrayRef>& counts) {
    call.check(a.gmm_weight.sym_size(0) * a.ep_world_size == std::ssize(counts), kOpsParam,
               counts.name, " must have an entry for each of ", a.gmm_weight.sym_size(0),
               " experts on each of ", a.ep_world_size, " ranks, but has ", counts.size());
    for (const int64_t count : counts) check_range(call, counts.name, count, 0, INT32_MAX);
    return std::reduce(counts.begin(), counts.end());
  };
  const int64_t sent = total_of(a.send_counts);
  call.check(a.gmm_x.sym_size(0) == sent, kOpsValue, "send_counts must add up to the ",
             a.gmm_x.sym_size(0), " rows of gmm_x, but adds up to ", sent);
  return {total_of(a.recv_counts), n};
}

Tensor exchange_rows(const Call& call, const args::ExchangedExperts& a, const Tensor& rows) {
  const Ranks ranks(call, a.hcom, "ep_world_size", a.ep_world_size);
  const Indices coming = ranks.all_to_all(a.send_counts.vec());
  Tensor received = ranks.all_to_all(rows, row_sums(a.send_counts.vec(), ranks.size()),
                                     row_sums(coming, ranks.size()));
  // Only now, so that no other rank is left waiting.
  call.check(a.recv_counts.equals(coming), kOpsValue, "recv_counts is ",
             at::IntArrayRef(a.recv_counts), ", but the ranks sent ", at::IntArrayRef(coming));
  return received;
}

// `counts` is by rank and then by expert.
Tensor multiply_sorted(const Call& call, const Layer& layer, const Indices& counts,
                       const c10::SymInt& n) {
  const Product& p = layer.routed;
  const Tensor sizes = index_tensor(call, column_sums(counts, p.weight.codes.size(0)));
  Tensor y = call.empty({p.x.codes.size(0), n}, layer.dtype);
  multiply_groups(call, p, {call, {"the counts", sizes}, y.size(0), RowGroups::kCounts}, y);
  return y;
}

ThreeTensors exchange_then_multiply(const Call& call, const args::ExchangedExperts& a,
                                    Layer layer) {
  const c10::SymDimVector sizes = check_layer(call, a, layer);
  if (call.is_meta()) {
    return {call.empty(sizes, layer.dtype), layer.shared,
            a.permute_out_flag ? gathered_rows(call, a.gmm_x, {}, sizes[0]) : Tensor()};
  }
  const Indices counts = a.recv_counts.vec();
  ScaledOperand& x = layer.routed.x;
  for (Argument* rows : {&x.codes, &x.scale}) {
    if (rows == &x.scale && !x.microscaled) continue;
    const Tensor received = exchange_rows(call, a, *rows);
    *rows = {rows->name,
             gathered_rows(call, received, order_by_columns(counts, a.gmm_weight.size(0)))};
  }
  return {multiply_sorted(call, layer, counts, sizes[1]), layer.shared,
          a.permute_out_flag ? Tensor(x.codes) : Tensor()};
}

TwoTensors multiply_then_exchange(const Call& call, const args::ExchangedExperts& a,
                                  const Layer& layer) {
  const c10::SymDimVector sizes = check_layer(call, a, layer);
  if (call.is_meta()) return {call.empty(sizes, layer.dtype), layer.shared};
  const Indices counts = a.send_counts.vec();
  const Tensor by_rank = gathered_rows(call, multiply_sorted(call, layer, counts, sizes[1]),
                                       inverse_of(order_by_columns(counts, a.gmm_weight.size(0))));
  return {exchange_rows(call, a, by_rank), layer.shared};
}

}  // namespace

ThreeTensors alltoallv_gmm(const Call& call, const args::ExchangedExperts& a) {
  return exchange_then_multiply(call, a, float_layer(call, a));
}

TwoTensors gmm_alltoallv(const Call& call, const args::ExchangedExperts& a) {
  return multiply_then_exchange(call, a, float_layer(call, a));
}

ThreeTensors alltoallv_quant_gmm(const Call& call, const args::ExchangedExperts& a) {
  if (a.gmm_x_quant_mode == kPerTensor) call.check_shape(a.gmm_x_scale, {1});
  return exchange_then_multiply(call, a, quantised_layer(call, a));
}

TwoTensors quant_gmm_alltoallv(const Call& call, const args::ExchangedExperts& a) {
  Layer layer = quantised_layer(call, a);
  Argument& x_scale = layer.routed.x.scale;
  Argument& weight_scale = layer.routed.weight.scale;
  if (a.gmm_x_quant_mode == kPerTensor && a.gmm_weight.dim() == 3 && x_scale.sym_numel() != 1) {
    // A scale for each expert's rows is as good as one for its weight.
    call.check_like(x_scale, {a.gmm_weight.sym_size(0)}, at::kFloat);
    call.check_dtype(weight_scale, {at::kFloat});
    call.check_broadcasts(weight_scale, x_scale.sym_sizes());
    weight_scale = {weight_scale.name, weight_scale.mul(x_scale)};
    x_scale = {x_scale.name, Tensor()};
  }
  return multiply_then_exchange(call, a, layer);
}

}  // namespace foothill::ops::collective
