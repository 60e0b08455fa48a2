#include "ops/npu/routing/expansion.h"

#include <ATen/ops/constant_pad_nd.h>

#include <optional>

#include "chips/rules/routing.h"
#include "kernels/quantize/quantize.h"
#include "ops/framework/experts/row_quantizer.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/scales.h"

namespace foothill::ops::routing {
namespace {

constexpr Encoding kHiFloat8Bytes{at::kByte, Code::kHiFloat8};
constexpr Encoding kInt4Bytes{at::kByte, Code::kInt4};

// Absent for the modes that measure no scale.
std::optional<RowQuantizer> quantizer_for(int64_t quant_mode) {
  using enum Scales;
  constexpr Encoding e5m2{at::kFloat8_e5m2, Code::kE5M2};
  constexpr Encoding e4m3{at::kFloat8_e4m3fn, Code::kE4M3};
  constexpr float kLeast = 1e-4F;
  static constexpr std::pair<int64_t, RowQuantizer> kModes[] = {
      {kDynamic, {kInt8, kRows}},
      {2, {e5m2, kMxRoundedUp}},
      {3, {e4m3, kMxRoundedUp}},
      {4, {e5m2, kPowersOfTwo}},
      {5, {e4m3, kPowersOfTwo}},
      {8, {kHiFloat8Bytes, kRows}},
      {kMxFloat4, {{at::kByte, Code::kE2M1}, kMx}},
      {11, {e5m2, kBlocks}},
      {12, {e4m3, kBlocks}},
      {kInt4, {kInt4Bytes, kRows}},
      {14, {e5m2, kPowersOfTwo, kLeast}},
      {15, {e4m3, kPowersOfTwo, kLeast}},
      {16, {e5m2, kMxRoundedUp, kLeast}},
      {17, {e4m3, kMxRoundedUp, kLeast}}};
  for (const auto& [mode, quantizer] : kModes) {
    if (mode == quant_mode) return quantizer;
  }
  return std::nullopt;
}

// Without tokens, the card does not look at an empty scale.
bool has_scale(const args::InitRouting& a) {
  return a.scale.defined() && (a.scale.sym_numel() != 0 || a.x.sym_numel() != 0);
}

bool smooths(const args::InitRouting& a) {
  return has_scale(a) && (a.quant_mode == kDynamic || a.quant_mode == kInt4);
}

void check_unquantised(const Call& call, const args::InitRouting& a) {
  const Encoding x = encoding_in(call, a.x, "x_dtype", a.x_dtype);
  call.check(is_kernel_float(x.storage) || x.is(Code::kInt8) || x.is_float8() || x.is_float4(),
             kOpsType, "x must be floating-point or int8, but got ", x.name());
  if (x.code) require_encoding(call, x);
  if (!a.scale.defined()) return;
  if (!x.is(Code::kE4M3) && !x.is(Code::kE5M2) && !x.is_float4()) {
    return call.check_like(a.scale, {a.x.sym_size(0)}, at::kFloat);
  }
  call.check_dtype(a.scale, {at::kFloat8_e8m0fnu, at::kByte});
  call.check_shape(a.scale,
                   {a.x.sym_size(0), (a.x.sym_size(1) * x.values_per_element() + 63) / 64, 2});
}

void check_int4(const Call& call, const args::InitRouting& a) {
  const bool named = a.x_dtype && encoding_named(call, "x_dtype", *a.x_dtype).is(Code::kInt4);
  call.check(a.quant_mode != kDynamic || !named, kOpsParam,
             "int4 needs quant_mode=13, as quant_mode 1 gives only int8");
  if (a.quant_mode != kInt4) return;
  call.check(named || !a.x_dtype, kOpsParam, "x_dtype must be int4 or None with quant_mode=13");
  call.check(a.drop_pad_mode == 0, kOpsParam, "quant_mode=13 needs drop_pad_mode 0, but got 1");
  call.check_dtype(a.x, {at::kFloat, at::kBFloat16});
}

// Each token is quantised once, however many experts it has.
TwoTensors quantized_tokens(const Call& call, const args::InitRouting& a) {
  if (a.quant_mode == kUnquantised) {
    const bool mx = a.scale.defined() && a.scale.scalar_type() != at::kFloat;
    return {a.x, mx ? a.scale.view(at::kByte) : Tensor(a.scale)};
  }
  if (const std::optional<RowQuantizer> quantizer = quantizer_for(a.quant_mode)) {
    const auto [codes, scales] = (*quantizer)(call, smooths(a) ? a.x.mul(a.scale) : Tensor(a.x));
    if (quantizer->scales != Scales::kBlocks) return {codes, scales};
    return {codes, at::constant_pad_nd_symint(scales, {0, scales.sym_size(1) % 2})};
  }
  const Encoding to = a.quant_mode == kStatic ? kInt8 : kHiFloat8Bytes;
  const Tensor codes = call.empty(a.x.sym_sizes(), to.storage);
  if (call.is_meta()) return {codes, Tensor()};
  const Tensor x = a.x.contiguous();
  if (a.quant_mode == kHiFloat8Cast) {
    kernels::encode(read(x), write_codes(codes, to), x.numel(), torch_threads());
  } else {
    const float* offset = a.quant_mode == kStatic ? data_or_null<float>(a.offset) : nullptr;
    kernels::quantize(read(x), {data_or_null<float>(a.scale), offset}, kernels::Scaling::kMultiply,
                      write_codes(codes, to), x.numel(), torch_threads());
  }
  return {codes, Tensor()};
}

}  // namespace

void check_expansion(const Call& call, const args::InitRouting& a, int64_t active_experts) {
  check_int4(call, a);
  const std::optional<RowQuantizer> quantizer = quantizer_for(a.quant_mode);
  const bool is_static = a.quant_mode == kStatic || a.quant_mode == kHiFloat8Static;
  call.check(is_static || !a.offset.defined(), kOpsParam, "offset needs quant_mode 0, but that is ",
             a.quant_mode);
  if (a.quant_mode == kUnquantised) return check_unquantised(call, a);
  call.check_float(a.x);
  if (a.quant_mode > kDynamic) require_encoding(call, quantizer ? quantizer->to : kHiFloat8Bytes);
  if (a.quant_mode == kStatic) {
    call.check(a.scale.defined() && a.offset.defined(), kOpsParam,
               "quant_mode 0 needs both scale and offset");
    call.check_shape(a.offset, {1});
  }
  if (is_static) call.check_like(a.scale, {1}, at::kFloat);
  if (smooths(a)) {
    const bool shared = a.quant_mode == kInt4 || (a.scale.dim() == 2 && a.scale.sym_size(0) == 1);
    call.check_like(a.scale, {shared ? 1 : active_experts, a.x.sym_size(1)}, at::kFloat);
  }
  if (is_static ? a.quant_mode != kStatic && a.offset.defined() : has_scale(a) && !smooths(a)) {
    call.record(chips::rules::kInitRoutingUnusedScale);
  }
}

TwoTensors expand_rows(const Call& call, const args::InitRouting& a, const RowSources& sources,
                       const c10::SymInt& rows) {
  if (smooths(a) && a.scale.sym_size(0) != 1) {
    Tensor smooth = gathered_rows(call, a.scale, sources.experts, rows);
    const auto [codes, scales] =
        RowQuantizer()(call, smooth.mul_(gathered_rows(call, a.x, sources.tokens, rows)));
    return {codes, scales};
  }
  const auto [codes, measured] = quantized_tokens(call, a);
  const Tensor expanded = gathered_rows(call, codes, sources.tokens, rows);
  if (!measured.defined()) return {expanded, call.empty({rows}, at::kFloat).zero_()};

  // The card lays each mode's scales out in its own way.
  const Tensor scales = gathered_rows(call, measured, sources.tokens, rows);
  const Scales kind = quantizer_for(a.quant_mode).value_or(RowQuantizer()).scales;
  if (kind == Scales::kMxRoundedUp) return {expanded, scales.view(at::kFloat8_e8m0fnu)};
  if (kind != Scales::kMx && kind != Scales::kBlocks) return {expanded, scales};
  return {expanded, scales.view_symint({rows, scales.sym_size(1) / 2, 2})};
}

}  // namespace foothill::ops::routing
