// npu_moe_re_routing: sorts by expert the tokens that an all-to-all has sorted by rank.
#include <numeric>

#include "ops/framework/encoding.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/npu/routing/operators.h"

namespace foothill::ops::routing {

FourTensors moe_re_routing(const Call& call, const args::MoeReRouting& a) {
  const Argument& per_rank = a.expert_token_num_per_rank;
  const Argument& scales = a.per_token_scales;
  check_matrix(call, a.tokens);
  check_matrix(call, per_rank);
  const Encoding encoding = encoding_in(call, a.tokens, "tokens_dtype", a.tokens_dtype);
  call.check(!a.tokens_dtype || encoding.is(Code::kHiFloat8) || encoding.is_float4(), kOpsValue,
             "tokens_dtype must be hifloat8, a float4 type or None, but got ", encoding.name());
  if (encoding.is_float8() || encoding.is_float4()) {
    require_encoding(call, encoding);
  } else {
    call.check_dtype(a.tokens, {at::kHalf, at::kBFloat16, at::kFloat, at::kChar});
  }
  const c10::SymInt rows = a.tokens.sym_size(0);
  call.check(rows <= INT32_MAX, kOpsParam, "int32 cannot number ", rows, " tokens");
  if (scales.defined()) {
    call.check_dtype(scales, {at::kFloat, at::kFloat8_e8m0fnu, at::kByte});
    call.check(scales.dim() > 0 && scales.sym_size(0) == rows, kOpsParam, scales.name,
               " must have a row for each of the ", rows, " tokens, but has shape ",
               scales.sym_sizes());
  }
  Tensor indices = call.empty({rows}, at::kInt);
  Tensor totals = call.empty({per_rank.sym_size(1)}, per_rank.scalar_type());

  Indices order;
  if (!call.is_meta()) {
    const Indices counts = read_indices(call, per_rank, 0, a.tokens.size(0));
    const int64_t sum = std::reduce(counts.begin(), counts.end());
    call.check(sum <= rows, kOpsValue, per_rank.name, " must add up to the ", rows,
               " tokens, but adds up to ", sum);
    Indices each = column_sums(counts, per_rank.size(1));
    if (a.expert_token_num_type == 0) std::partial_sum(each.begin(), each.end(), each.begin());
    write_indices(each, totals);
    order = order_by_columns(counts, per_rank.size(1));
    for (int64_t row = sum; row < a.tokens.size(0); ++row) order.push_back(row);
    write_indices(a.idx_type == 0 ? order : inverse_of(order), indices);
  }
  return {gathered_rows(call, a.tokens, order, rows),
          scales.defined() ? gathered_rows(call, scales, order, rows)
                           : call.empty({rows}, at::kFloat).zero_(),
          indices, totals};
}

}  // namespace foothill::ops::routing
