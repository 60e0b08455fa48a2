// How a tensor's elements hold its values, and the numbers by which arguments name that.
#pragma once

#include <c10/core/SymInt.h>

#include <optional>
#include <string>
#include <string_view>

#include "kernels/quantize/codes.h"
#include "ops/framework/call.h"

namespace foothill::ops {

using kernels::Code;

// An `int` that names a dtype is a ScalarType below 256, and from there one of Ascend's numbers.
inline constexpr int64_t kFirstAscendNumber = 256;
inline constexpr int64_t kHiFloat8Number = 290;

// A dtype, which may be one that PyTorch lacks.
struct Encoding {
  at::ScalarType storage;
  std::optional<Code> code;  // Absent for the types that are not quantised.

  bool is(Code other) const { return code == other; }
  bool is_float8() const { return is(Code::kHiFloat8) || is(Code::kE4M3) || is(Code::kE5M2); }
  bool is_float4() const { return is(Code::kE2M1) || is(Code::kE1M2); }
  bool operator==(const Encoding&) const = default;

  Code quantized_code() const;  // Asserts that there is one.
  int64_t bits() const;         // Of one value.
  int64_t values_per_element() const;
  std::string name() const;
};

inline constexpr Encoding kInt8{at::kChar, Code::kInt8};
// Eight values to each element, along the last axis.
inline constexpr Encoding kPackedInt4{at::kInt, Code::kInt4};

// PyTorch's quantised dtypes stand for plain integers.
Encoding encoding_of(at::ScalarType dtype);

// The numbers are those of foothill/quant/dtypes.py. `name` is the argument's.
Encoding encoding_named(const Call& call, std::string_view name, int64_t number);

// How to read a tensor for which an argument may name another encoding of the same width.
Encoding encoding_in(const Call& call, const Tensor& tensor, std::string_view name,
                     std::optional<int64_t> number);

// Refuses one in which the chip cannot compute.
void require_encoding(const Call& call, const Encoding& encoding);

// The sizes of a tensor that holds values of these sizes, and the way back.
c10::SymDimVector packed_sizes(const Call& call, c10::SymIntArrayRef sizes,
                               const Encoding& encoding);
c10::SymDimVector unpacked_sizes(const Call& call, const Tensor& tensor, const Encoding& encoding);

// The tensor must be contiguous, and the encoding quantised.
kernels::CodeInput read_codes(const Tensor& tensor, const Encoding& encoding);
kernels::CodeOutput write_codes(const Tensor& tensor, const Encoding& encoding);

}  // namespace foothill::ops
