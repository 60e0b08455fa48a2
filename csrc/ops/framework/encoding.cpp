#include "ops/framework/encoding.h"

#include <utility>

#include "chips/rules/quantize.h"

namespace foothill::ops {

Code Encoding::quantized_code() const {
  TORCH_INTERNAL_ASSERT(code.has_value(), name(), " is not quantised");
  return code.value_or(Code{});
}

int64_t Encoding::bits() const {
  return code ? bits_of(*code) : 8 * static_cast<int64_t>(c10::elementSize(storage));
}

int64_t Encoding::values_per_element() const {
  return 8 * static_cast<int64_t>(c10::elementSize(storage)) / bits();
}

std::string Encoding::name() const {
  if (is(Code::kHiFloat8)) return "hifloat8";
  if (is(Code::kInt4)) return "int4";
  if (is_float4()) return is(Code::kE2M1) ? "float4_e2m1fn_x2" : "float4_e1m2fn_x2";
  return dtype_name(storage);
}

Encoding encoding_of(at::ScalarType dtype) {
  if (dtype == at::kChar || dtype == at::kQInt8) return kInt8;
  if (dtype == at::kByte || dtype == at::kQUInt8) return {at::kByte, Code::kUInt8};
  if (dtype == at::kInt || dtype == at::kQInt32) return {at::kInt, Code::kInt32};
  if (dtype == at::kQUInt4x2) return kPackedInt4;
  if (dtype == at::kFloat8_e4m3fn) return {dtype, Code::kE4M3};
  if (dtype == at::kFloat8_e5m2) return {dtype, Code::kE5M2};
  if (dtype == at::kFloat4_e2m1fn_x2) return {dtype, Code::kE2M1};
  return {dtype, std::nullopt};
}

Encoding encoding_named(const Call& call, std::string_view name, int64_t number) {
  static constexpr std::pair<int64_t, at::ScalarType> kNative[] = {
      {256, at::kFloat},         {257, at::kHalf},          {258, at::kChar},
      {259, at::kInt},           {260, at::kByte},          {262, at::kShort},
      {263, at::kUInt16},        {264, at::kUInt32},        {265, at::kLong},
      {266, at::kUInt64},        {267, at::kDouble},        {268, at::kBool},
      {272, at::kComplexFloat},  {273, at::kComplexDouble}, {283, at::kBFloat16},
      {289, at::kComplexHalf},   {291, at::kFloat8_e5m2},   {292, at::kFloat8_e4m3fn},
      {293, at::kFloat8_e8m0fnu}};
  static constexpr std::pair<int64_t, Code> kInBytes[] = {{285, Code::kInt4},
                                                          {kHiFloat8Number, Code::kHiFloat8},
                                                          {296, Code::kE2M1},
                                                          {297, Code::kE1M2}};
  if (number >= 0 && number < static_cast<int64_t>(at::ScalarType::Undefined)) {
    return encoding_of(static_cast<at::ScalarType>(number));
  }
  for (const auto& [known, dtype] : kNative) {
    if (number == known) return encoding_of(dtype);
  }
  for (const auto& [known, code] : kInBytes) {
    if (number == known) return {at::kByte, code};
  }
  if (number == 294 || number == 295) {
    runtime::not_implemented(
        c10::str(call.op(), " with the float6 types: no open source shows it taking them"));
  }
  call.fail(kOpsParam, name, " must be a numeric dtype, but got ", number);
}

Encoding encoding_in(const Call& call, const Tensor& tensor, std::string_view name,
                     std::optional<int64_t> number) {
  if (!number) return encoding_of(tensor.scalar_type());
  const Encoding encoding = encoding_named(call, name, *number);
  if (encoding.is(Code::kInt4) && tensor.scalar_type() == at::kInt) return kPackedInt4;
  call.check(c10::elementSize(encoding.storage) == tensor.itemsize(), kOpsParam, name, " is ",
             encoding.name(), ", which a tensor of ", dtype_name(tensor.scalar_type()),
             " cannot hold");
  return encoding;
}

void require_encoding(const Call& call, const Encoding& encoding) {
  call.require_arithmetic(encoding.storage);
  if (encoding.is_float8() || encoding.is_float4()) call.require(chips::kNarrowFloats);
  call.refuse_unless(!encoding.is(Code::kInt4), chips::rules::kInt4NeedsA2);
}

c10::SymDimVector packed_sizes(const Call& call, c10::SymIntArrayRef sizes,
                               const Encoding& encoding) {
  c10::SymDimVector packed(sizes.begin(), sizes.end());
  const int64_t per = encoding.values_per_element();
  if (per == 1) return packed;
  call.check(!sizes.empty() && sizes.back() % per == 0, kOpsParam,
             "Input shape last dim must be divded by ", per,  // The card spells it so.
             " for ", encoding.name(), ", but the shape is ", sizes);
  packed.back() /= per;
  return packed;
}

c10::SymDimVector unpacked_sizes(const Call& call, const Tensor& tensor, const Encoding& encoding) {
  c10::SymDimVector sizes(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
  if (encoding.values_per_element() == 1) return sizes;
  call.check(!sizes.empty(), kOpsParam, "a tensor of ", encoding.name(),
             " needs at least one axis");
  sizes.back() *= encoding.values_per_element();
  return sizes;
}

kernels::CodeInput read_codes(const Tensor& tensor, const Encoding& encoding) {
  return {static_cast<const uint8_t*>(tensor.const_data_ptr()), encoding.quantized_code()};
}

kernels::CodeOutput write_codes(const Tensor& tensor, const Encoding& encoding) {
  return {static_cast<uint8_t*>(tensor.mutable_data_ptr()), encoding.quantized_code()};
}

}  // namespace foothill::ops
