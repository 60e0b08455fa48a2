// Microscaling (MX): a power of two for each block of 32 values.
#include <ATen/TensorOperators.h>

#include "ops/framework/block_scales.h"
#include "ops/framework/bounds.h"
#include "ops/framework/tensors.h"
#include "ops/npu/quant_blocks/operators.h"

namespace foothill::ops::quant_blocks {

TwoTensors dynamic_mx_quant(const Call& call, const args::DynamicMxQuant& a) {
  check_axis(call, "axis", a.axis, a.input);
  call.check(a.block_size > 0 && a.block_size <= 1024 && a.block_size % 32 == 0, kOpsParam,
             "block_size must be a multiple of 32 up to 1024, but got ", a.block_size);
  Microscaling how =
      microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg.value_or(0), a.dst_type_max);
  how.block = a.block_size;
  const auto [y, scales] = mx_quantized(call, a.input, a.axis, how);
  return {y, scales};
}

FourTensors dynamic_mx_quant_with_dual_axis(const Call& call,
                                            const args::DynamicMxQuantWithDualAxis& a) {
  check_least_rank(call, a.input, 2);
  const Microscaling how =
      microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg, a.dst_type_max.value_or(0));
  const auto [y1, scales1] = mx_quantized(call, a.input, -1, how);
  const auto [y2, scales2] = mx_quantized(call, a.input, -2, how);
  return {y1, scales1, y2, scales2};
}

TwoTensors grouped_dynamic_mx_quant(const Call& call, const args::GroupedDynamicMxQuant& a) {
  call.check(a.x.dim() == 2, kOpsValue, "x must be 2-D, but has shape ", a.x.sym_sizes());
  Microscaling how = microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg.value_or(0),
                                     a.dst_type_max.value_or(0));
  how.block = a.blocksize;
  const auto [y, scales] = mx_quantized_groups(call, a.x, a.group_index, how);
  return {y, scales};
}

ThreeTensors dynamic_block_mx_quant(const Call& call, const args::DynamicBlockMxQuant& a) {
  check_least_rank(call, a.input, 2);
  Microscaling how = microscaling_of(call, a.dst_type, a.round_mode, a.scale_alg, a.dst_type_max);
  if (call.is_meta()) {
    return {empty_codes(call, a.input.sym_sizes(), how.to),
            call.empty(mx_scale_sizes(a.input.sym_sizes(), -1), at::kByte),
            call.empty(mx_scale_sizes(a.input.sym_sizes(), -2), at::kByte)};
  }
  // A scale depends only on its tile's largest magnitude, which can stand as a block of one.
  const Tensor maxima = block_maxima(call, a.input, {kMxBlock, kMxBlock});
  how.block = 1;
  const auto scales_for_each = [&](int64_t axis) {
    const Tensor repeated = spread(maxima, axis, kMxBlock, a.input.size(axis));
    return std::get<1>(mx_scaled(call, repeated, -3 - axis, how));
  };
  const Tensor of_rows = scales_for_each(-2);
  const Tensor divisors = unpaired(scale_values(call, of_rows), -1);
  return {encoded_blocks(call, a.input, divisors, {1, kMxBlock}, how.to, how.rounding), of_rows,
          scales_for_each(-1)};
}

ThreeTensors dynamic_dual_level_mx_quant(const Call& call, const args::DynamicDualLevelMxQuant& a) {
  check_least_rank(call, a.input, 1);
  const Microscaling how = microscaling_of(call, kFloat4E2M1Number, a.round_mode, 0);
  c10::SymDimVector sizes(a.input.sym_sizes());
  sizes.back() = blocks_in(sizes.back(), kDualLevelBlock);
  const Tensor outer = call.empty(sizes, at::kFloat);
  Tensor values = a.input;
  if (!call.is_meta()) {
    const Tensor maxima = block_maxima(call, values.unsqueeze(-2), {1, kDualLevelBlock});
    outer.copy_(maxima.squeeze(-2) / largest(Code::kE2M1));
    const Tensor divisors = outer.masked_fill(outer == 0, 1);
    values = rounded_like(values / spread(divisors, -1, kDualLevelBlock, values.size(-1)), a.input);
  }
  const auto [y, inner] = mx_quantized(call, values, -1, how);
  return {y, outer, inner};
}

Tensor anti_mx_quant(const Call& call, const args::AntiMxQuant& a) {
  const int64_t axis = a.axis.value_or(-1);
  check_axis(call, "axis", axis, a.x);
  const Encoding from = encoding_named(call, "src_type", a.src_type.value_or(kFloat4E2M1Number));
  call.check(from.is_float4() || from.is(Code::kE4M3) || from.is(Code::kE5M2), kOpsParam,
             "src_type must be a float4 type, float8_e4m3fn or float8_e5m2, but got ", from.name());
  require_encoding(call, from);
  call.check_dtype(a.x, {from.is_float4() ? at::kByte : from.storage}, kOpsParam);
  const Encoding to =
      a.dst_type ? encoding_named(call, "dst_type", *a.dst_type) : encoding_of(at::kBFloat16);
  call.check(is_kernel_float(to.storage), kOpsType,
             "dst_type must be float32, float16 or bfloat16, but got ", to.name());
  call.check_dtype(a.mxscale, {at::kByte, at::kFloat8_e8m0fnu});
  const c10::SymDimVector sizes = unpacked_sizes(call, a.x, from);
  call.check_shape(a.mxscale, mx_scale_sizes(sizes, axis));
  Tensor y = call.empty(sizes, to.storage);
  if (call.is_meta() || y.numel() == 0) return y;

  const Tensor scales = unpaired(scale_values(call, a.mxscale), axis);
  return y.copy_(decoded(call, a.x, from).mul_(spread(scales, axis, kMxBlock, y.size(axis))));
}

}  // namespace foothill::ops::quant_blocks
