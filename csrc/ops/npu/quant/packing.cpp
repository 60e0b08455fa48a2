// Scales and four-bit weights, packed as the quantised products take them.
#include <ATen/ops/aminmax.h>

#include "chips/rules/quantize.h"
#include "kernels/quantize/packed_scale.h"
#include "ops/framework/block_scales.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::quant {
namespace {

void check_scale_shapes(const Call& call, const Tensor& scale, const Tensor& offset) {
  call.check((scale.dim() == 1 || scale.dim() == 2) && scale.sym_numel() > 0, kOpsValue,
             "scale must have 1 or 2 dimensions and not be empty, but has shape ",
             scale.sym_sizes());
  if (!offset.defined()) return;
  if (scale.dim() == 2) {
    return call.check(scale.sym_size(0) == 1 && offset.sym_sizes() == scale.sym_sizes(), kOpsValue,
                      "a 2-D scale and its offset must both be [1, n], but are ", scale.sym_sizes(),
                      " and ", offset.sym_sizes());
  }
  call.check(offset.dim() == 1 && offset.sym_numel() > 0 &&
                 (offset.sym_numel() == scale.sym_numel() || offset.sym_numel() == 1 ||
                  scale.sym_numel() == 1),
             kOpsValue,
             "scale and offset must have equal lengths unless one is 1, but have shapes ",
             scale.sym_sizes(), " and ", offset.sym_sizes());
}

// Packing leaves the blocks of FRACTAL_NZ an eighth as many elements wide.
runtime::Format packed_format(runtime::Format format) {
  using enum runtime::Format;
  if (format == kFractalNzC016) return kFractalNzC02;
  return format == kFractalNzC032 ? kFractalNzC04 : kFractalNz;
}

// The card keeps the four lowest bits.
Tensor int4_values(const Call& call, const Tensor& weight) {
  const auto [least, most] = at::aminmax(weight);
  if (least.item<int>() >= -8 && most.item<int>() <= 7) return weight.to(at::kBFloat16);
  call.record(chips::rules::kInt4PackRange);
  return weight.bitwise_and(15).bitwise_xor(8).sub(8).to(at::kBFloat16);
}

// The card cuts each value to one mantissa bit, and takes 0 for what float4 still does not hold.
Tensor float4_values(const Call& call, const Tensor& weight, const Encoding& float4) {
  const Tensor cut = weight.contiguous().view(at::kInt).bitwise_and(-0x400000).view(at::kFloat);
  Tensor values = cut.masked_fill(decoded(call, encoded(call, cut, float4), float4).ne(cut), 0);
  if (!values.equal(weight)) call.record(chips::rules::kFloat4PackValues);
  return values;
}

}  // namespace

Tensor trans_quant_param(const Call& call, const args::TransQuantParam& a) {
  const int64_t mode = a.round_mode.value_or(0);
  call.check(mode == 0 || mode == 1, kNoCode, "round_mode must be 0 or 1, but got ", mode);
  check_scale_shapes(call, a.scale, a.offset);
  const bool longer_offset = a.offset.defined() && a.offset.sym_numel() > a.scale.sym_numel();
  Tensor packed = call.empty((longer_offset ? a.offset : a.scale).sym_sizes(), at::kLong);
  if (call.is_meta()) return packed;

  const std::vector<float> scales = floats_of(a.scale, packed.numel());
  const std::vector<float> offsets = floats_of(a.offset, packed.numel());
  auto* words = packed.mutable_data_ptr<int64_t>();
  for (size_t i = 0; i < scales.size(); ++i) {
    words[i] = kernels::pack_scale(scales[i], offsets.empty() ? 0 : offsets[i], mode == 1);
  }
  return packed;
}

Tensor convert_weight_to_int4pack(const Call& call, const args::ConvertWeightToInt4Pack& a) {
  call.check(a.weight.dim() == 2 || a.weight.dim() == 3, kOpsParam,
             "weight must be 2-D or 3-D, but has shape ", a.weight.sym_sizes());
  const bool float4 = a.weight.is_floating_point();
  const Encoding to = float4 ? Encoding{at::kFloat, Code::kE2M1} : kPackedInt4;
  if (float4) require_encoding(call, to);
  Tensor packed = empty_codes(call, a.weight.sym_sizes(), to);
  if (call.is_meta() || packed.numel() == 0) return packed;

  if (const runtime::Format format = runtime::format_of(a.weight); chips::is_nz(format)) {
    runtime::request_format(packed, packed_format(format), /*keep=*/true);
  }
  const Tensor values =
      (float4 ? float4_values(call, a.weight, to) : int4_values(call, a.weight)).contiguous();
  kernels::encode(read(values), write_codes(packed, to), values.numel(), torch_threads());
  return packed;
}

FourTensors weight_quant_preprocess(const Call& call, const args::WeightQuantPreprocess& a) {
  const auto is_mx = [&](std::string_view name, std::optional<int64_t> number) {
    return number && encoding_named(call, name, *number).storage == at::kFloat8_e8m0fnu;
  };
  call.check(encoding_named(call, "x_dtype", a.x_dtype).is(Code::kE4M3) &&
                 encoding_in(call, a.weight, "weight_dtype", a.weight_dtype).is(Code::kE2M1) &&
                 is_mx("x_scale_dtype", a.x_scale_dtype) &&
                 holds_mx_scales(call, a.weight_scale, "weight_scale_dtype", a.weight_scale_dtype),
             kOpsParam, "Unsupported data flow combination. x_dtype must be float8_e4m3fn, ",
             "weight_dtype float4_e2m1fn_x2, and both scales float8_e8m0fnu");
  call.check(
      (a.weight.dim() == 2 || a.weight.dim() == 3) && a.weight_scale.dim() == a.weight.dim() + 1,
      kOpsParam,
      "weight must be 2-D or 3-D, and weight_scale have one more dimension, but "
      "their shapes are ",
      a.weight.sym_sizes(), " and ", a.weight_scale.sym_sizes());
  const auto copy_of = [&](const Tensor& tensor) {
    return tensor.defined() ? call.empty_like(tensor).copy_(tensor) : Tensor();
  };
  const Tensor weight = copy_of(a.weight.mT());
  if (!call.is_meta())
    runtime::request_format(weight, runtime::Format::kFractalNzC016, /*keep=*/true);
  return {weight.mT(), copy_of(a.weight_scale.transpose(-3, -2)).transpose(-3, -2),
          copy_of(a.weight_offset), copy_of(a.bias)};
}

}  // namespace foothill::ops::quant
