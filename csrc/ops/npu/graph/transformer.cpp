// The steps between a transformer's products, as compile/fusion/transformer.py calls them.
#include <ATen/ops/scaled_dot_product_attention_native.h>

#include "kernels/elementwise/activation.h"
#include "kernels/norm/row_norm.h"
#include "ops/framework/float32_array.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/framework/rows.h"
#include "ops/npu/graph/operators.h"

namespace foothill::ops::graph {

Tensor fused_rms_norm(const Call& call, const args::FusedRmsNorm& a) {
  call.check(a.input.dim() >= 1, kOpsParam, "input must have a dimension");
  call.check_shape(a.weight, {a.input.sym_size(-1)});
  Tensor result = call.empty_like(a.input);
  if (call.is_meta() || result.numel() == 0) return result;
  const int64_t last = a.input.dim() - 1;
  const kernels::RowShape shape = row_shape(a.input, last);
  c10::SmallVector<float, 16> rstd(shape.rows);
  kernels::row_norm(
      {shape, false, RowView(a.input, last).rows(), {}, Float32Array(a.weight).data()}, nullptr,
      a.eps, {.y = write(result), .sum = {}, .rstd = rstd.data()}, torch_threads());
  return result;
}

Tensor fused_rotary(const Call& call, const args::FusedRotary& a) {
  rotary::check_angles(call, a.cos, a.sin, a.input.sym_sizes());
  if (call.is_meta()) return call.empty_like(a.input);
  return rotary::rotated(call, a.input, a.cos, a.sin, "half");
}

Tensor fused_swiglu(const Call& call, const args::FusedSwiglu& a) {
  call.check_like(a.other, a.gate);
  Tensor result = call.empty_like(a.gate);
  if (call.is_meta() || result.numel() == 0) return result;
  const int64_t last = std::max<int64_t>(a.gate.dim() - 1, 0);
  kernels::apply_gate(kernels::Activation::kSilu, row_shape(a.gate, last),
                      RowView(a.gate, last).rows(), RowView(a.other, last).rows(), write(result),
                      {}, torch_threads());
  return result;
}

Tensor fused_attention(const Call& call, const args::FusedAttention& a) {
  const c10::SymIntArrayRef sizes = a.query.sym_sizes();
  call.check(a.query.dim() == 4 && a.key.dim() == 4 && a.key.sym_size(0) == sizes[0] &&
                 a.key.sym_size(1) != 0 && sizes[1] % a.key.sym_size(1) == 0 &&
                 a.key.sym_size(3) == sizes[3],
             kOpsParam, "query and key must be matching [batch, heads, tokens, features], but got ",
             sizes, " and ", a.key.sym_sizes());
  call.check_dtype(a.key, {a.query.scalar_type()});
  call.check_like(a.value, a.key);
  if (call.is_meta()) {
    const int heads = a.by_tokens ? 2 : 1;
    return call.empty(c10::SymIntArrayRef({sizes[0], sizes[heads], sizes[3 - heads], sizes[3]}),
                      a.query.scalar_type());
  }
  // The kernel's result is laid out as the query, which mostly has its tokens outermost already.
  const Tensor result = at::native::scaled_dot_product_attention(
      a.query, a.key, a.value, a.mask.defined() ? OptionalTensor(a.mask) : std::nullopt, 0,
      a.is_causal, a.scale, /*enable_gqa=*/a.key.size(1) != a.query.size(1));
  return (a.by_tokens ? result.transpose(1, 2) : result).contiguous();
}

}  // namespace foothill::ops::graph
