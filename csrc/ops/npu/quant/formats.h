// Dtype numbers, and tensors of quantised codes as the kernels take them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "kernels/elementwise/convert.h"
#include "kernels/quantize/codes.h"
#include "kernels/quantize/packed_scale.h"
#include "ops/framework/buffers.h"
#include "ops/framework/checks.h"

namespace foothill::ops::quant {

using kernels::Code;
using OptionalInt = std::optional<int64_t>;

// An `int` that names a dtype is a ScalarType below 256, and from there one of Ascend's numbers.
inline constexpr int64_t kFirstAscendNumber = 256;
inline constexpr int64_t kHiFloat8Number = 290;

struct Format {
  at::ScalarType storage;
  std::optional<Code> code;  // Absent for the types that are not quantised.

  bool is(Code other) const { return code == other; }
  bool is_float8() const { return is(Code::kHiFloat8) || is(Code::kE4M3) || is(Code::kE5M2); }
  bool is_float4() const { return is(Code::kE2M1) || is(Code::kE1M2); }
  bool operator==(const Format&) const = default;

  std::string name() const {
    if (is(Code::kHiFloat8)) return "hifloat8";
    if (is(Code::kInt4)) return "int4";
    if (is_float4()) return is(Code::kE2M1) ? "float4_e2m1fn_x2" : "float4_e1m2fn_x2";
    return dtype_name(storage);
  }
};

// Eight values to each element, along the last axis.
inline constexpr Format kPackedInt4{at::kInt, Code::kInt4};

// PyTorch's quantised dtypes stand for plain integers.
inline Format format_of(at::ScalarType dtype) {
  if (dtype == at::kChar || dtype == at::kQInt8) return {at::kChar, Code::kInt8};
  if (dtype == at::kByte || dtype == at::kQUInt8) return {at::kByte, Code::kUInt8};
  if (dtype == at::kInt || dtype == at::kQInt32) return {at::kInt, Code::kInt32};
  if (dtype == at::kQUInt4x2) return kPackedInt4;
  if (dtype == at::kFloat8_e4m3fn) return {dtype, Code::kE4M3};
  if (dtype == at::kFloat8_e5m2) return {dtype, Code::kE5M2};
  if (dtype == at::kFloat4_e2m1fn_x2) return {dtype, Code::kE2M1};
  return {dtype, std::nullopt};
}

// The numbers are those of foothill/quant/dtypes.py.
inline Format format_named(const Call& call, std::string_view name, int64_t number) {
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
    return format_of(static_cast<at::ScalarType>(number));
  }
  for (const auto& [known, dtype] : kNative) {
    if (number == known) return format_of(dtype);
  }
  for (const auto& [known, code] : kInBytes) {
    if (number == known) return {at::kByte, code};
  }
  if (number == 294 || number == 295) runtime::not_implemented("the float6 types");
  call.fail(kOpsParam, name, " must be a numeric dtype, but got ", number);
}

// How to read a tensor for which an argument may name another format of the same width.
inline Format format_in(const Call& call, const Tensor& tensor, std::string_view name,
                        OptionalInt number) {
  if (!number) return format_of(tensor.scalar_type());
  const Format format = format_named(call, name, *number);
  if (format.is(Code::kInt4) && tensor.scalar_type() == at::kInt) return kPackedInt4;
  call.check(c10::elementSize(format.storage) == tensor.itemsize(), kOpsParam, name, " is ",
             format.name(), ", which a tensor of ", dtype_name(tensor.scalar_type()),
             " cannot hold");
  return format;
}

inline void require_format(const Call& call, const Format& format) {
  call.require_arithmetic(format.storage);
  if (format.is_float8() || format.is_float4()) call.require(chips::kNarrowFloats);
}

inline int64_t values_per_element(const Format& format) {
  if (!format.code) return 1;
  return 8 * static_cast<int64_t>(c10::elementSize(format.storage)) / bits_of(*format.code);
}

// The sizes of a tensor that holds values of these sizes.
inline c10::SymDimVector packed_sizes(const Call& call, c10::SymIntArrayRef sizes,
                                      const Format& format) {
  c10::SymDimVector packed(sizes.begin(), sizes.end());
  const int64_t per = values_per_element(format);
  if (per == 1) return packed;
  call.check(!sizes.empty() && sizes.back() % per == 0, kOpsParam,
             "Input shape last dim must be divded by ", per,  // The card spells it so.
             " for ", format.name(), ", but the shape is ", sizes);
  packed.back() /= per;
  return packed;
}

inline c10::SymDimVector unpacked_sizes(const Call& call, const Tensor& tensor,
                                        const Format& format) {
  c10::SymDimVector sizes(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
  if (values_per_element(format) == 1) return sizes;
  call.check(!sizes.empty(), kOpsParam, "a tensor of ", format.name(), " needs at least one axis");
  sizes.back() *= values_per_element(format);
  return sizes;
}

// The tensors must be contiguous, and the formats quantised.
inline kernels::CodeInput read_codes(const Tensor& tensor, const Format& format) {
  return {static_cast<const uint8_t*>(tensor.const_data_ptr()), format.code.value_or(Code{})};
}

inline kernels::CodeOutput write_codes(const Tensor& tensor, const Format& format) {
  return {static_cast<uint8_t*>(tensor.mutable_data_ptr()), format.code.value_or(Code{})};
}

template <class T>
const T* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr<T>() : nullptr;
}

template <class T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

// A short tensor as `count` floats, a lone one repeated. int64 holds packed scales. An absent
// tensor gives none.
inline std::vector<float> floats_of(const OptionalTensor& tensor, int64_t count) {
  if (!given(tensor)) return {};
  const Tensor source = dense(tensor);
  std::vector<float> values(source.numel());
  if (source.scalar_type() == at::kLong) {
    std::transform(source.const_data_ptr<int64_t>(),
                   source.const_data_ptr<int64_t>() + source.numel(), values.begin(),
                   kernels::scale_of);
  } else {
    const Tensor floats = is_kernel_float(source.scalar_type()) ? source : source.to(at::kFloat);
    kernels::convert(read(floats), {values.data()}, source.numel());
  }
  if (values.size() == 1) values.resize(count, float{values[0]});
  return values;
}

// Memory for packed weights, aligned to a cache line.
inline c10::DataPtr packed_memory(int64_t bytes) {
  return c10::GetCPUAllocator()->allocate(bytes);
}

}  // namespace foothill::ops::quant
