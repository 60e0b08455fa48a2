// Quantisation with given or measured scales, and the way back.
#include "kernels/quantize/quantize.h"

#include "ops/framework/define.h"
#include "ops/npu/quant/formats.h"

namespace foothill::ops::quant {
namespace {

// The quantisers hold int4 in int32, whichever name asks for it.
Format target_named(const Call& call, std::string_view name, int64_t number) {
  const Format format = format_named(call, name, number);
  require_format(call, format);
  if (!format.is(Code::kInt4)) return format;
  call.require(chips::kFullQuantisation);
  return kPackedInt4;
}

// A scale or offset has one element, or one for each position of the axis and 1s elsewhere.
void check_along_axis(const Call& call, std::string_view name, const Tensor& tensor,
                      const Tensor& x, int64_t axis) {
  if (tensor.sym_numel() == 1) return;
  call.check(axis >= -x.dim() && axis < x.dim(), kOpsParam, "axis ", axis,
             " is out of range for an input of shape ", x.sym_sizes());
  const bool fits =
      tensor.sym_numel() == x.sym_size(axis) &&
      (tensor.dim() == 1 || (tensor.dim() == x.dim() && tensor.sym_size(axis) == x.sym_size(axis)));
  call.check(fits, kOpsParam, name, " must have 1 element, or ", x.sym_size(axis), " along axis ",
             axis, ", but has shape ", tensor.sym_sizes());
}

void check_dividing(const Call& call, const Tensor& scales, const Tensor& zero_points,
                    const Format& format) {
  call.check(
      format.code && bits_of(*format.code) >= 8, kOpsType,
      "Param (dtype) must be Int8, UInt8, Int32, HiFloat8, Float8_e4m3fn, Float8_e5m2, but got ",
      format.name());
  refuse_other_dtypes(call, "scales", scales.scalar_type(), {at::kFloat, at::kBFloat16});
  if (!zero_points.defined()) return;
  refuse_other_dtypes(call, "zero_points", zero_points.scalar_type(),
                      {at::kChar, at::kByte, at::kInt, at::kBFloat16});
}

void check_multiplying(const Call& call, const Tensor& x, const Tensor& scales,
                       const Tensor& zero_points, const Format& format, int64_t axis) {
  call.check(format.is(Code::kInt8) || format.is(Code::kInt4) || format.is_float8(), kOpsType,
             "without div_mode, dtype must be qint8, quint4x2 or an 8-bit float, but got ",
             format.name());
  call.refuse_unless(axis >= -2, kPtaAcl, "without div_mode, axis must be at least -2, but got ",
                     axis);
  if (axis == -2) call.require(chips::kFullQuantisation);
  refuse_other_dtypes(call, "scales", scales.scalar_type(), {x.scalar_type()});
  if (!zero_points.defined()) return;
  refuse_other_dtypes(call, "zero_points", zero_points.scalar_type(), {x.scalar_type()});
  call.refuse_unless(zero_points.sym_sizes() == scales.sym_sizes(), kPtaAcl,
                     "zero_points must have the shape of scales, ", scales.sym_sizes(),
                     ", but has ", zero_points.sym_sizes());
}

// round(x / scales + zero_points), or without div_mode round(x * scales + zero_points).
Tensor quantize(const Tensor& self, const Tensor& scales, const OptionalTensor& zero_points,
                int64_t dtype, int64_t axis, bool div_mode) {
  const Call call("npu_quantize",
                  {{"self", self}, {"scales", scales}, {"zero_points", zero_points}});
  call.require(chips::kQuantisation);
  call.choose(Kernels::kBoth);
  check_float(call, "self", self);
  check_float(call, "scales", scales);
  const Format format = target_named(call, "dtype", dtype);
  const Tensor zeros = dense(zero_points);
  if (div_mode) {
    check_dividing(call, scales, zeros, format);
  } else {
    check_multiplying(call, self, scales, zeros, format, axis);
    axis = std::min<int64_t>(axis, -1);
  }
  check_along_axis(call, "scales", scales, self, axis);
  if (zeros.defined()) {
    call.check_dtype("zero_points", zeros,
                     {at::kChar, at::kByte, at::kInt, at::kFloat, at::kHalf, at::kBFloat16});
    check_along_axis(call, "zero_points", zeros, self, axis);
  }
  Tensor y = call.empty(packed_sizes(call, self.sym_sizes(), format), format.storage);
  if (y.is_meta() || y.numel() == 0) return y;

  const Tensor x = self.contiguous();
  const int64_t channels = std::max(scales.numel(), zeros.defined() ? zeros.numel() : 1);
  const int64_t inner =
      channels == 1
          ? 1
          : c10::multiply_integers(x.sizes().slice(at::maybe_wrap_dim(axis, x.dim()) + 1));
  const std::vector<float> scale = floats_of(scales, channels);
  const std::vector<float> offset = floats_of(zeros, channels);
  kernels::quantize(read(x), {scale.data(), data_or_null(offset), channels, inner},
                    div_mode ? kernels::Scaling::kDivide : kernels::Scaling::kMultiply,
                    write_codes(y, format), x.numel(), torch_threads());
  return y;
}

// (x + offset) * scale.
Tensor anti_quant(const Tensor& x, const Tensor& scale, const OptionalTensor& offset,
                  OptionalInt dst_dtype, OptionalInt src_dtype) {
  const Call call("npu_anti_quant", {{"x", x}, {"scale", scale}, {"offset", offset}});
  call.require(chips::kQuantisation);
  call.choose(Kernels::kAclnnOnly);
  const Format from = !src_dtype && x.scalar_type() == at::kInt
                          ? kPackedInt4
                          : format_in(call, x, "src_dtype", src_dtype);
  call.check(from.is(Code::kInt8) || from == kPackedInt4 || from.is_float8(), kOpsType,
             "x must be int8, int4 packed in int32, or an 8-bit float, but is ", from.name());
  require_format(call, from);
  if (from == kPackedInt4) call.require(chips::kFullQuantisation);
  const Format to = dst_dtype ? format_named(call, "dst_dtype", *dst_dtype) : format_of(at::kHalf);
  call.check(is_kernel_float(to.storage), kOpsType,
             "dst_dtype must be float16 or bfloat16, but got ", to.name());
  refuse_other_dtypes(call, "dst_dtype", to.storage, {at::kHalf, at::kBFloat16});
  call.refuse_unless(x.dim() <= 8, kPtaAcl, "x may have at most 8 dimensions, but has ", x.dim());
  const c10::SymDimVector sizes = unpacked_sizes(call, x, from);
  const c10::SymInt columns = sizes.empty() ? 1 : sizes.back();
  check_float(call, "scale", scale);
  refuse_other_dtypes(call, "scale", scale.scalar_type(), {at::kFloat, at::kBFloat16});
  call.check(scale.dim() == 1 && (scale.sym_numel() == 1 || scale.sym_numel() == columns),
             kOpsParam, "scale must have shape [1] or [", columns, "], but has ",
             scale.sym_sizes());
  const Tensor offsets = dense(offset);
  if (offsets.defined()) {
    check_float(call, "offset", offsets);
    refuse_other_dtypes(call, "offset", offsets.scalar_type(), {scale.scalar_type()});
    call.check(offsets.sym_sizes() == scale.sym_sizes(), kOpsParam,
               "offset must have the shape of scale, ", scale.sym_sizes(), ", but has ",
               offsets.sym_sizes());
  }
  Tensor y = call.empty(sizes, to.storage);
  if (y.is_meta() || y.numel() == 0) return y;

  const Tensor codes = x.contiguous();
  const std::vector<float> scales = floats_of(scale, scale.numel());
  const std::vector<float> shifts = floats_of(offsets, scale.numel());
  kernels::dequantize(read_codes(codes, from), {scales.data(), data_or_null(shifts), scale.numel()},
                      write(y), y.numel(), torch_threads());
  return y;
}

struct DynamicArguments {
  const Tensor& input;
  Tensor smooth;
  Tensor group_ends;
  OptionalInt dst_type;
  std::string_view mode;
  double dst_type_max;
};

Format check_dynamic(const Call& call, const DynamicArguments& a) {
  call.require(chips::kFullQuantisation);
  call.choose(Kernels::kAclnnOnly);
  check_float(call, "input", a.input);
  refuse_other_dtypes(call, "input", a.input.scalar_type(), {at::kHalf, at::kBFloat16});
  call.check(a.input.dim() >= 2, kOpsParam, "input must have at least 2 dimensions, but has ",
             a.input.dim());
  const Format format =
      a.dst_type ? target_named(call, "dst_type", *a.dst_type) : format_of(at::kChar);
  call.check(format.is(Code::kInt8) || format.is(Code::kInt4) || format.is_float8(), kOpsType,
             "dst_type must be int8, quint4x2 or an 8-bit float, but got ", format.name());
  call.check(a.mode == "pertoken" || a.mode == "perchannel" || a.mode == "pertensor", kOpsValue,
             "quant_mode must be 'pertoken', 'perchannel' or 'pertensor', but got '", a.mode, "'");
  if (a.mode != "pertoken") call.require(chips::kDynamicQuantModes);
  const float most = largest(format.code.value_or(Code{}));
  call.check(a.dst_type_max >= 0 && a.dst_type_max <= most, kOpsValue,
             "dst_type_max must be from 0 to ", most, ", but got ", a.dst_type_max);

  c10::SymDimVector smooth_sizes{a.input.sym_size(-1)};
  if (a.group_ends.defined()) {
    call.check(a.smooth.defined(), kOpsParam, "group_index needs smooth_scales");
    call.check_dtype("group_index", a.group_ends, {at::kInt});
    call.check(a.group_ends.dim() == 1, kOpsParam, "group_index must be 1-D, but has shape ",
               a.group_ends.sym_sizes());
    smooth_sizes.insert(smooth_sizes.begin(), a.group_ends.sym_size(0));
  }
  if (a.smooth.defined()) {
    check_float(call, "smooth_scales", a.smooth);
    refuse_other_dtypes(call, "smooth_scales", a.smooth.scalar_type(), {at::kHalf, at::kBFloat16});
    call.check(a.smooth.sym_sizes().equals(smooth_sizes), kOpsParam,
               "smooth_scales must have shape ", c10::SymIntArrayRef(smooth_sizes), ", but has ",
               a.smooth.sym_sizes());
  }
  return format;
}

// The input times its smoothing, for the cases that the kernel does not fuse.
Tensor smoothed(const Call& call, const DynamicArguments& a) {
  if (!a.smooth.defined()) return a.input;
  Tensor z = a.input.to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  if (!a.group_ends.defined()) return z.mul_(a.smooth);
  const Tensor rows = z.view({-1, z.size(-1)});
  int64_t begin = 0;
  for (int64_t group = 0; group < a.group_ends.numel(); ++group) {
    const int64_t end = a.group_ends.const_data_ptr<int32_t>()[group];
    call.check(end >= begin, kOpsValue, "group_index must not fall, but goes from ", begin, " to ",
               end);
    rows.slice(0, begin, end).mul_(a.smooth[group]);
    begin = end;
  }
  call.check(begin == rows.size(0), kOpsValue, "group_index must end at the number of rows (",
             rows.size(0), "), but ends at ", begin);
  return z;
}

using DynamicResults = std::tuple<Tensor, Tensor, Tensor>;

DynamicResults quantize_dynamically(std::string_view op, const DynamicArguments& a,
                                    bool symmetric) {
  const Call call(op,
                  {{"input", a.input}, {"smooth_scales", a.smooth}, {"group_index", a.group_ends}});
  const Format format = check_dynamic(call, a);
  const bool per_channel = a.mode == "perchannel";
  c10::SymDimVector sizes(a.input.sym_sizes().begin(), a.input.sym_sizes().end());
  sizes.erase(sizes.end() - (per_channel ? 2 : 1));
  if (a.mode == "pertensor") sizes = {1};
  const Tensor y = call.empty(packed_sizes(call, a.input.sym_sizes(), format), format.storage);
  const Tensor scale = call.empty(sizes, at::kFloat);
  const Tensor offset = symmetric ? Tensor() : call.empty(sizes, at::kFloat);
  if (y.is_meta()) return {y, scale, offset};
  if (y.numel() == 0) return {y, scale.zero_(), symmetric ? offset : offset.zero_()};

  const bool fused = a.mode == "pertoken" && !a.group_ends.defined();
  const Tensor z = fused ? a.input : smoothed(call, a);
  const Tensor x = (per_channel ? z.mT() : z).contiguous();
  const std::vector<float> smooth = floats_of(fused ? a.smooth : Tensor(), x.size(-1));
  const Code code = format.code.value_or(Code{});
  const float top = a.dst_type_max == 0 ? largest(code) : static_cast<float>(a.dst_type_max);
  const kernels::DynamicQuantization job{
      .rows = scale.numel(),
      .columns = x.numel() / scale.numel(),
      .smooth = data_or_null(smooth),
      .bottom = a.dst_type_max == 0 ? lowest(code) : -top,
      .top = top,
      .scale = scale.mutable_data_ptr<float>(),
      .offset = symmetric ? nullptr : offset.mutable_data_ptr<float>()};
  if (!per_channel) {
    quantize_rows(read(x), job, write_codes(y, format), torch_threads());
    return {y, scale, offset};
  }
  // The codes take a byte each until they have been transposed back.
  const Tensor bytes = call.empty(x.sizes(), at::kChar);
  const bool int4 = format.is(Code::kInt4);
  quantize_rows(read(x), job, write_codes(bytes, int4 ? format_of(at::kChar) : format),
                torch_threads());
  if (int4) {
    const Tensor values = bytes.mT().to(at::kHalf).contiguous();
    kernels::encode(read(values), write_codes(y, format), values.numel(), torch_threads());
  } else {
    y.view(at::kChar).copy_(bytes.mT());
  }
  return {y, scale, offset};
}

std::tuple<Tensor, Tensor> dynamic_quant(const Tensor& input, const OptionalTensor& smooth_scales,
                                         const OptionalTensor& group_index, OptionalInt dst_type,
                                         std::string_view quant_mode, double dst_type_max) {
  auto [y, scale, offset] = quantize_dynamically(
      "npu_dynamic_quant",
      {input, dense(smooth_scales), dense(group_index), dst_type, quant_mode, dst_type_max}, true);
  return {y, scale};
}

DynamicResults dynamic_quant_asymmetric(const Tensor& input, const OptionalTensor& smooth_scales,
                                        const OptionalTensor& group_index, OptionalInt dst_type,
                                        std::string_view quant_mode, double dst_type_max) {
  return quantize_dynamically(
      "npu_dynamic_quant_asymmetric",
      {input, dense(smooth_scales), dense(group_index), dst_type, quant_mode, dst_type_max}, false);
}

// Each block along the axis shares a power of two, stored as its exponent plus 127.
std::tuple<Tensor, Tensor> dynamic_mx_quant(const Tensor& input, int64_t axis,
                                            std::string_view round_mode, int64_t dst_type,
                                            int64_t block_size, OptionalInt scale_alg,
                                            double dst_type_max, double max_low_bound) {
  const Call call("npu_dynamic_mx_quant", {{"input", input}});
  call.require(chips::kNarrowFloats);
  call.choose(Kernels::kAclnnOnly);
  check_float(call, "input", input);
  refuse_other_dtypes(call, "input", input.scalar_type(), {at::kHalf, at::kBFloat16});
  call.check(axis >= -input.dim() && axis < input.dim(), kOpsParam, "axis ", axis,
             " is out of range for an input of shape ", input.sym_sizes());
  call.check(block_size > 0 && block_size <= 1024 && block_size % 32 == 0, kOpsParam,
             "block_size must be a multiple of 32 up to 1024, but got ", block_size);
  const Format format = format_named(call, "dst_type", dst_type);
  call.check(format.is_float4() || format.is(Code::kE4M3) || format.is(Code::kE5M2), kOpsParam,
             "dst_type must be a float4 type, float8_e4m3fn or float8_e5m2, but got ",
             format.name());
  const int64_t algorithm = scale_alg.value_or(0);
  call.check(algorithm >= 0 && algorithm <= 2, kOpsParam, "scale_alg must be 0, 1 or 2, but got ",
             algorithm);
  call.check(round_mode == "rint" || round_mode == "round" || round_mode == "floor", kOpsParam,
             "round_mode must be 'rint', 'round' or 'floor', but got '", round_mode, "'");
  if (algorithm == 2 || round_mode != "rint" || dst_type_max != 0 || max_low_bound != 0) {
    runtime::not_implemented(
        "npu_dynamic_mx_quant with scale_alg 2, dst_type_max, max_low_bound or a round_mode other "
        "than 'rint': their arithmetic is not published");
  }
  axis = at::maybe_wrap_dim(axis, input.dim());
  c10::SymDimVector sizes(input.sym_sizes().begin(), input.sym_sizes().end());
  sizes[axis] = (sizes[axis] + (2 * block_size - 1)) / (2 * block_size);
  sizes.push_back(2);
  const Tensor y = call.empty(packed_sizes(call, input.sym_sizes(), format),
                              format.is_float4() ? at::kByte : format.storage);
  const Tensor mxscale = call.empty(sizes, at::kByte);
  if (y.is_meta() || y.numel() == 0) return {y, mxscale};

  const Tensor rows =
      input.movedim(axis, -1).to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  const Tensor exponents = call.empty(mxscale.movedim(axis, -2).sizes(), at::kByte);
  kernels::scale_blocks({.values = rows.mutable_data_ptr<float>(),
                         .rows = rows.numel() / rows.size(-1),
                         .columns = rows.size(-1),
                         .block = block_size,
                         .code = format.code.value_or(Code{}),
                         .never_saturate = algorithm == 1,
                         .exponents = exponents.mutable_data_ptr<uint8_t>()},
                        torch_threads());
  const Tensor scaled = rows.movedim(-1, axis).contiguous();
  kernels::encode(read(scaled), write_codes(y, format), scaled.numel(), torch_threads());
  return {y, mxscale.copy_(exponents.movedim(-2, axis))};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_for_inference<quantize>(
      m,
      "npu_quantize(Tensor self, Tensor scales, Tensor? zero_points, int dtype, int axis=1, "
      "bool div_mode=True) -> Tensor");
  define_for_inference<anti_quant>(
      m,
      "npu_anti_quant(Tensor x, Tensor scale, *, Tensor? offset=None, int? dst_dtype=None, "
      "int? src_dtype=None) -> Tensor");
  const std::string dynamic_arguments =
      "(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None, "
      "str quant_mode='pertoken', float dst_type_max=0.0)";
  define_for_inference<dynamic_quant>(
      m, "npu_dynamic_quant" + dynamic_arguments + " -> (Tensor, Tensor)");
  define_for_inference<dynamic_quant_asymmetric>(
      m, "npu_dynamic_quant_asymmetric" + dynamic_arguments + " -> (Tensor, Tensor, Tensor)");
  define_for_inference<dynamic_mx_quant>(
      m,
      "npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode='rint', int dst_type=296, "
      "int block_size=32, int? scale_alg=0, float dst_type_max=0.0, float max_low_bound=0.0) "
      "-> (Tensor, Tensor)");
}

}  // namespace foothill::ops::quant
