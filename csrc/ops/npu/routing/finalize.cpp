// npu_moe_finalize_routing: sums the experts' rows back into tokens, for inference.
#include <ATen/ops/cat.h>

#include <vector>

#include "ops/framework/experts/token_rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/routing/operators.h"

namespace foothill::ops::routing {

Tensor moe_finalize_routing(const Call& call, const args::MoeFinalizeRouting& a) {
  call.check(a.rows.dim() == 2 || a.rows.dim() == 3, kOpsParam, a.rows.name,
             " must be 2-D or 3-D, but has shape ", a.rows.sym_sizes());
  check_vector(call, a.places);
  if (a.scales.defined()) check_matrix(call, a.scales);
  const c10::SymInt k =
      a.scales.defined() ? a.scales.sym_size(1) : std::max<int64_t>(a.k.value_or(1), 1);
  const c10::SymInt count = a.scales.defined() ? a.scales.sym_size(0) : a.places.sym_size(0) / k;
  call.check(count * k == a.places.sym_size(0), kOpsParam, a.places.name, " must have ", k,
             " entries for each of ", count, " tokens, but has ", a.places.sym_size(0));
  Tensor result = call.empty({count, a.rows.sym_size(-1)}, a.rows.scalar_type());
  for (const Argument* skip : {&a.skip1, &a.skip2}) {
    if (skip->defined()) call.check_like(*skip, result);
  }
  if (a.bias.defined()) {
    check_matrix(call, a.bias);
    call.check_like(a.bias, {a.bias.sym_size(0), result.sym_size(1)}, result.scalar_type());
    call.check_shape(a.experts, {count, k});
  }
  if (call.is_meta()) return result;

  // All terms are rows of one matrix, so that a token is rounded once.
  std::vector<Tensor> parts{a.rows.flatten(0, -2)};
  const Indices places = read_indices(call, a.places, kNoRow, parts[0].size(0) - 1);
  const int64_t first_skip = parts[0].size(0);
  for (const Argument* skip : {&a.skip1, &a.skip2}) {
    if (skip->defined()) parts.push_back(*skip);
  }
  const int64_t tokens = result.size(0);
  const int64_t first_bias = first_skip + (std::ssize(parts) - 1) * tokens;
  Indices experts;
  if (a.bias.defined()) {
    experts = read_indices(call, a.experts, 0, a.bias.size(0) - 1);
    parts.push_back(a.bias);
  }
  if (result.numel() == 0) return result;

  const int64_t copies = k.expect_int();
  const bool by_token = a.drop_pad_mode.value_or(0) >= 2;
  const std::vector<float> scales = floats_of(a.scales, 1);
  kernels::RowMix mix;
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t row = first_skip + token; row < first_bias; row += tokens) {
      mix.terms.push_back({row, 1});
    }
    for (int64_t choice = 0; choice < copies; ++choice) {
      const int64_t copy = token * copies + choice;
      const int64_t row = places[by_token ? copy : choice * tokens + token];
      const float scale = scales.empty() ? 1 : scales[copy];
      if (row != kNoRow) mix.terms.push_back({row, scale});
      if (!experts.empty()) mix.terms.push_back({first_bias + experts[copy], scale});
    }
    mix.end_row();
  }
  mix_rows(mix, parts.size() == 1 ? parts[0] : at::cat(parts), result);
  return result;
}

}  // namespace foothill::ops::routing
