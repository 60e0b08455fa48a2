// Scales and int4 weights, packed as the quantised products take them.
#include <ATen/ops/aminmax.h>

#include "chips/rules/quantize.h"
#include "kernels/quantize/packed_scale.h"
#include "ops/framework/buffers.h"
#include "ops/framework/encoding.h"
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
  if (a.weight.is_floating_point()) {
    call.require(chips::kNarrowFloats);
    runtime::not_implemented("npu_convert_weight_to_int4pack for float4 values in float32");
  }
  Tensor packed = call.empty(packed_sizes(call, a.weight.sym_sizes(), kPackedInt4), at::kInt);
  if (call.is_meta() || packed.numel() == 0) return packed;

  const auto [least, most] = at::aminmax(a.weight);
  Tensor nibbles = a.weight;
  if (least.item<int>() < -8 || most.item<int>() > 7) {
    call.record(chips::rules::kInt4PackRange);
    nibbles = nibbles.bitwise_and(15).bitwise_xor(8).sub(8);
  }
  if (const runtime::Format format = runtime::format_of(a.weight); chips::is_nz(format)) {
    runtime::request_format(packed, packed_format(format), /*keep=*/true);
  }
  const Tensor values = nibbles.to(at::kBFloat16).contiguous();
  kernels::encode(read(values), write_codes(packed, kPackedInt4), values.numel(), torch_threads());
  return packed;
}

}  // namespace foothill::ops::quant
