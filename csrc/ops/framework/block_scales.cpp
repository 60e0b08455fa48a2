#include "ops/framework/block_scales.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/framework/row_groups.h"
#include "ops/framework/scales.h"

namespace foothill::ops {
namespace {

// 0 stands for 2^-127, which is subnormal in float32.
float mx_scale_value(uint8_t stored) {
  if (stored == 0) return 0x1p-127F;
  return stored == 255 ? std::nanf("") : std::bit_cast<float>(uint32_t{stored} << 23);
}

}  // namespace

Microscaling microscaling_of(const Call& call, int64_t dst_type, std::string_view round_mode,
                             int64_t scale_alg, double dst_type_max) {
  Encoding to = encoding_named(call, "dst_type", dst_type);
  call.check(to.is_float4() || to.is(Code::kE4M3) || to.is(Code::kE5M2), kOpsParam,
             "dst_type must be a float4 type, float8_e4m3fn or float8_e5m2, but got ", to.name());
  require_encoding(call, to);
  if (to.is_float4()) to.storage = at::kByte;
  call.check(scale_alg >= 0 && scale_alg <= 2, kOpsParam, "scale_alg must be 0, 1 or 2, but got ",
             scale_alg);
  const Rounding rounding = rounding_named(call, round_mode, to);
  if (scale_alg == 2 || dst_type_max != 0) {
    runtime::not_implemented(c10::str(
        call.op(), " with scale_alg 2 or a largest value of its own: no open source defines them"));
  }
  return {to, scale_alg == 1, rounding};
}

c10::SymDimVector mx_scale_sizes(c10::SymIntArrayRef sizes, int64_t axis, int64_t block) {
  c10::SymDimVector scales(sizes.begin(), sizes.end());
  c10::SymInt& size = scales[at::maybe_wrap_dim(axis, std::ssize(sizes))];
  size = blocks_in(size, 2 * block);
  scales.push_back(2);
  return scales;
}

TwoTensors mx_scaled(const Call& call, const Tensor& values, int64_t axis,
                     const Microscaling& how) {
  const Tensor scales = call.empty(mx_scale_sizes(values.sym_sizes(), axis, how.block), at::kByte);
  if (call.is_meta() || values.numel() == 0) return {values.to(at::kFloat), scales};
  axis = at::maybe_wrap_dim(axis, values.dim());
  const Tensor rows =
      values.movedim(axis, -1).to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  const Tensor exponents = call.empty(scales.movedim(axis, -2).sizes(), at::kByte);
  kernels::scale_blocks({.values = rows.mutable_data_ptr<float>(),
                         .rows = rows.numel() / rows.size(-1),
                         .columns = rows.size(-1),
                         .block = how.block,
                         .code = how.to.quantized_code(),
                         .never_saturate = how.never_saturate,
                         .exponents = exponents.mutable_data_ptr<uint8_t>()},
                        torch_threads());
  return {rows.movedim(-1, axis), scales.copy_(exponents.movedim(-2, axis))};
}

Quantized mx_quantized(const Call& call, const Tensor& values, int64_t axis,
                       const Microscaling& how) {
  const auto [scaled, scales] = mx_scaled(call, values, axis, how);
  return {encoded(call, scaled, how.to, how.rounding), scales};
}

Quantized mx_quantized_groups(const Call& call, const Tensor& values, const Argument& group_ends,
                              const Microscaling& how) {
  if (!group_ends.defined()) return mx_quantized(call, values, -2, how);
  const int64_t pair = 2 * how.block;
  c10::SymDimVector sizes = mx_scale_sizes(values.sym_sizes(), -2, how.block);
  sizes[values.dim() - 2] = values.sym_size(-2) / pair + RowGroups::count_in(call, group_ends);
  const Tensor codes = empty_codes(call, values.sym_sizes(), how.to);
  const Tensor scales = call.empty(sizes, at::kByte);
  if (call.is_meta()) return {codes, scales};

  const RowGroups groups(call, group_ends, values.size(-2), RowGroups::kEnds);
  const Tensor bytes = codes.view(at::kByte).zero_();
  scales.zero_();
  for (int64_t group = 0; group < groups.count(); ++group) {
    const Quantized part = mx_quantized(call, groups.slice(values, group, -2), -2, how);
    groups.slice(bytes, group, -2).copy_(part.codes.view(at::kByte));
    scales.narrow(-3, groups.begin(group) / pair + group, part.scales.size(-3)).copy_(part.scales);
  }
  return {codes, scales};
}

Tensor block_maxima(const Call& call, const Tensor& values, BlockShape block) {
  c10::SymDimVector sizes(values.sym_sizes().slice(0, values.dim() - 2));
  sizes.append(
      {blocks_in(values.sym_size(-2), block.rows), blocks_in(values.sym_size(-1), block.columns)});
  Tensor maxima = call.empty(sizes, at::kFloat);
  if (call.is_meta() || maxima.numel() == 0) return maxima;
  const int64_t rows = std::min(block.rows, values.size(-2));
  const int64_t columns = std::min(block.columns, values.size(-1));
  const Tensor padded =
      at::constant_pad_nd(values.abs(), {0, maxima.size(-1) * columns - values.size(-1), 0,
                                         maxima.size(-2) * rows - values.size(-2)});
  return maxima.copy_(
      padded.unflatten(-1, {-1, columns}).amax(-1).unflatten(-2, {-1, rows}).amax(-2));
}

Tensor encoded_blocks(const Call& call, const Tensor& values, const Tensor& scales,
                      BlockShape block, const Encoding& to, Rounding rounding) {
  if (call.is_meta()) return empty_codes(call, values.sym_sizes(), to);
  const Tensor divisors = scales.masked_fill(scales == 0, HUGE_VALF);
  const Tensor by_row = spread(divisors, -2, block.rows, values.size(-2));
  return encoded(call, values / spread(by_row, -1, block.columns, values.size(-1)), to, rounding);
}

Quantized quantized_blocks(const Call& call, const Tensor& values, BlockShape block,
                           const Encoding& to, float top) {
  if (!call.is_meta() && block.rows == 1 && to.bits() == 8 && values.numel() != 0 &&
      values.size(-1) % block.columns == 0) {
    const Quantized rows = quantized_rows(call, values.unflatten(-1, {-1, block.columns}), to, top);
    return {rows.codes.flatten(-2), rows.scales};
  }
  const Tensor scales = block_maxima(call, values, block);
  if (!call.is_meta()) scales.div_(top);
  return {encoded_blocks(call, values, scales, block, to), scales};
}

Tensor decoded(const Call& call, const Tensor& codes, const Encoding& encoding) {
  Tensor values = call.empty(unpacked_sizes(call, codes, encoding), at::kFloat);
  if (call.is_meta()) return values;
  const Tensor source = codes.contiguous();
  kernels::decode(read_codes(source, encoding), write(values), values.numel(), torch_threads());
  return values;
}

bool holds_mx_scales(const Call& call, const Argument& scales, std::string_view number_name,
                     std::optional<int64_t> number) {
  if (!scales.defined()) {
    call.check(!number, kOpsParam, number_name, " needs ", scales.name);
    return false;
  }
  const Encoding encoding = encoding_in(call, scales, number_name, number);
  const bool microscaled = encoding.storage == at::kFloat8_e8m0fnu;
  call.check(microscaled || encoding == encoding_of(scales.scalar_type()), kOpsType, number_name,
             " must be float8_e8m0fnu or the dtype of ", scales.name, ", but got ",
             encoding.name());
  if (microscaled) call.require(chips::kNarrowFloats);
  return microscaled;
}

Tensor scale_values(const Call& call, const Tensor& scales) {
  if (is_kernel_float(scales.scalar_type())) return scales.to(at::kFloat);
  Tensor values = call.empty(scales.sym_sizes(), at::kFloat);
  if (call.is_meta()) return values;
  if (scales.itemsize() == 1) {
    const Tensor bytes = scales.view(at::kByte).contiguous();
    const auto* stored = bytes.const_data_ptr<uint8_t>();
    std::transform(stored, stored + bytes.numel(), values.mutable_data_ptr<float>(),
                   mx_scale_value);
  } else {
    std::ranges::copy(floats_of(scales, scales.numel()), values.mutable_data_ptr<float>());
  }
  return values;
}

Tensor unpaired(const Tensor& scales, int64_t axis) {
  axis = at::maybe_wrap_dim(axis, scales.dim() - 1);
  return scales.movedim(-1, axis + 1).flatten(axis, axis + 1);
}

Tensor spread(const Tensor& scales, int64_t axis, int64_t block, const c10::SymInt& size) {
  axis = at::maybe_wrap_dim(axis, scales.dim());
  c10::SymDimVector repeated(scales.sym_sizes().begin(), scales.sym_sizes().end());
  repeated.insert(repeated.begin() + axis + 1, size.min(block));
  return scales.unsqueeze(axis + 1)
      .expand_symint(repeated)
      .flatten(axis, axis + 1)
      .slice_symint(axis, 0, size);
}

}  // namespace foothill::ops
