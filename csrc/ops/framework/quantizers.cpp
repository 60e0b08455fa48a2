#include "ops/framework/quantizers.h"

namespace foothill::ops {

Encoding target_named(const Call& call, std::string_view name, int64_t number) {
  const Encoding encoding = encoding_named(call, name, number);
  require_encoding(call, encoding);
  return encoding.is(Code::kInt4) ? kPackedInt4 : encoding;
}

Encoding narrow_target(const Call& call, std::string_view name, std::optional<int64_t> number) {
  const Encoding to = number ? target_named(call, name, *number) : kInt8;
  call.check(to.is(Code::kInt8) || to.is(Code::kInt4) || to.is_float8(), kOpsType, name,
             " must be int8, quint4x2 or an 8-bit float, but got ", to.name());
  return to;
}

Rounding rounding_named(const Call& call, std::string_view mode, const Encoding& to) {
  if (to.is(Code::kHiFloat8)) {
    if (mode == "hybrid") {
      runtime::not_implemented(
          c10::str(call.op(), " with the round_mode 'hybrid': its arithmetic is not published"));
    }
    call.check(mode == "round" || mode == "rint", kOpsParam,
               "round_mode must be 'round' or 'hybrid' for hifloat8, but got '", mode, "'");
    return Rounding::kNearest;
  }
  call.check(mode == "rint" || mode == "round" || mode == "floor", kOpsParam,
             "round_mode must be 'rint', 'round' or 'floor', but got '", mode, "'");
  if (mode == "rint") return Rounding::kNearest;
  return mode == "round" ? Rounding::kTiesAway : Rounding::kDown;
}

float target_maximum(const Call& call, double dst_type_max, const Encoding& to) {
  const float most = largest(to.quantized_code());
  call.check(dst_type_max >= 0 && dst_type_max <= most, kOpsValue,
             "dst_type_max must be from 0 to ", most, ", but got ", dst_type_max);
  return dst_type_max == 0 ? most : static_cast<float>(dst_type_max);
}

Tensor empty_codes(const Call& call, c10::SymIntArrayRef sizes, const Encoding& to) {
  return call.empty(packed_sizes(call, sizes, to), to.storage);
}

Tensor encoded(const Call& call, const Tensor& values, const Encoding& to, Rounding rounding) {
  Tensor codes = empty_codes(call, values.sym_sizes(), to);
  if (call.is_meta()) return codes;
  const Tensor source = values.contiguous();
  kernels::quantize(read(source), {}, Scaling::kMultiply, write_codes(codes, to), source.numel(),
                    torch_threads(), rounding);
  return codes;
}

Quantized quantized_rows(const Call& call, const Tensor& values, const Encoding& to, float top) {
  const Tensor codes = empty_codes(call, values.sym_sizes(), to);
  const Tensor scales = call.empty(values.sym_sizes().slice(0, values.dim() - 1), at::kFloat);
  if (call.is_meta()) return {codes, scales};
  if (codes.numel() == 0) return {codes, scales.zero_()};
  const Tensor source = values.contiguous();
  kernels::quantize_rows(read(source),
                         {.rows = scales.numel(),
                          .columns = source.size(-1),
                          .top = top,
                          .scale = scales.mutable_data_ptr<float>()},
                         write_codes(codes, to), torch_threads());
  return {codes, scales};
}

void CodeRows::quantize(int64_t row, const float* values, const float* scale, const float* offset,
                        Scaling scaling) const {
  kernels::quantize({values}, {scale, offset, length_}, scaling, codes_ + row * length_, length_,
                    {}, rounding_);
}

float CodeRows::quantize_dynamically(int64_t row, const float* values, const float* smooth) const {
  float scale = 0;
  if (length_ == 0) return scale;
  kernels::quantize_rows({values},
                         {.rows = 1,
                          .columns = length_,
                          .smooth = smooth,
                          .top = largest(codes_.code),
                          .scale = &scale,
                          .rounding = rounding_},
                         codes_ + row * length_);
  return scale;
}

}  // namespace foothill::ops
