// Quantisation with a float32 scale for each block of a matrix.
#include <cmath>

#include "ops/framework/block_scales.h"
#include "ops/framework/row_groups.h"
#include "ops/npu/quant_blocks/operators.h"

namespace foothill::ops::quant_blocks {
namespace {

struct Blocks {
  BlockShape shape;
  Encoding to;
  float top;
};

Blocks check_blocks(const Call& call, const args::BlockQuant& a) {
  call.check(a.x.dim() == 2 || a.x.dim() == 3, kOpsNotSupport,
             "x must be 2-D or 3-D, but has shape ", a.x.sym_sizes());
  for (const int64_t size : {a.row_block_size, a.col_block_size}) {
    call.check(size > 0 && size <= INT32_MAX, kOpsParam,
               "row_block_size and col_block_size must be from 1 to 2^31 - 1, but one is ", size);
  }
  call.check(a.min_scale >= 0, kOpsValue, "min_scale must be at least 0, but got ", a.min_scale);
  const Encoding to = narrow_target(call, "dst_type", a.dst_type);
  call.check(to.bits() == 8, kOpsType, "dst_type cannot be ", to.name());
  call.check(rounding_named(call, a.round_mode, to) == Rounding::kNearest, kOpsParam,
             "round_mode must be 'rint' for ", to.name(), ", but got '", a.round_mode, "'");
  return {{a.row_block_size, a.col_block_size}, to, target_maximum(call, a.dst_type_max, to)};
}

Quantized with_scales_between(const Call& call, const Tensor& x, const Blocks& blocks, double least,
                              double most) {
  if (call.is_meta() || (least == 0 && most == HUGE_VAL)) {
    return quantized_blocks(call, x, blocks.shape, blocks.to, blocks.top);
  }
  const Tensor scales = block_maxima(call, x, blocks.shape).div_(blocks.top);
  scales.clamp_(static_cast<float>(least), static_cast<float>(most));
  return {encoded_blocks(call, x, scales, blocks.shape, blocks.to), scales};
}

}  // namespace

TwoTensors dynamic_block_quant(const Call& call, const args::BlockQuant& a) {
  const auto [y, scales] =
      with_scales_between(call, a.x, check_blocks(call, a), a.min_scale, HUGE_VAL);
  return {y, scales};
}

TwoTensors grouped_dynamic_block_quant(const Call& call, const args::BlockQuant& a) {
  const Blocks blocks = check_blocks(call, a);
  c10::SymDimVector sizes(a.x.sym_sizes().slice(0, a.x.dim() - 2));
  sizes.append({a.x.sym_size(-2) / a.row_block_size + RowGroups::count_in(call, a.group_list),
                blocks_in(a.x.sym_size(-1), a.col_block_size)});
  const Tensor y = empty_codes(call, a.x.sym_sizes(), blocks.to);
  const Tensor scales = call.empty(sizes, at::kFloat);
  if (call.is_meta()) return {y, scales};

  const RowGroups groups(call, a.group_list, a.x.size(-2), RowGroups::kAllEnds);
  const double most = a.min_scale == 0 ? HUGE_VAL : 1 / a.min_scale;
  scales.zero_();
  for (int64_t group = 0; group < groups.count(); ++group) {
    const Quantized part = with_scales_between(call, groups.slice(a.x, group, -2), blocks, 0, most);
    groups.slice(y, group, -2).copy_(part.codes);
    scales.narrow(-2, groups.begin(group) / a.row_block_size + group, part.scales.size(-2))
        .copy_(part.scales);
  }
  return {y, scales};
}

}  // namespace foothill::ops::quant_blocks
