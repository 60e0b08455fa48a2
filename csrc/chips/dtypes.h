// Sets of dtypes. A dtype's bit is its number in PyTorch's ScalarType.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace foothill::chips {

using Dtypes = uint64_t;

constexpr Dtypes dtype_bit(int scalar_type) {
  return Dtypes{1} << scalar_type;
}

namespace dtypes {

inline constexpr Dtypes kUInt8 = dtype_bit(0);
inline constexpr Dtypes kInt8 = dtype_bit(1);
inline constexpr Dtypes kInt16 = dtype_bit(2);
inline constexpr Dtypes kInt32 = dtype_bit(3);
inline constexpr Dtypes kInt64 = dtype_bit(4);
inline constexpr Dtypes kFloat16 = dtype_bit(5);
inline constexpr Dtypes kFloat32 = dtype_bit(6);
inline constexpr Dtypes kFloat64 = dtype_bit(7);
inline constexpr Dtypes kComplex32 = dtype_bit(8);
inline constexpr Dtypes kComplex64 = dtype_bit(9);
inline constexpr Dtypes kComplex128 = dtype_bit(10);
inline constexpr Dtypes kBool = dtype_bit(11);
inline constexpr Dtypes kBrainFloat16 = dtype_bit(15);  // chips::kBFloat16 is the capability.
inline constexpr Dtypes kFloat8E5m2 = dtype_bit(23);
inline constexpr Dtypes kFloat8E4m3 = dtype_bit(24);
inline constexpr Dtypes kFloat8E8m0 = dtype_bit(44);
inline constexpr Dtypes kFloat4 = dtype_bit(45);
inline constexpr Dtypes kUInt16 = dtype_bit(27);
inline constexpr Dtypes kUInt32 = dtype_bit(28);
inline constexpr Dtypes kUInt64 = dtype_bit(29);

inline constexpr Dtypes kIntegers = kUInt8 | kInt8 | kInt16 | kInt32 | kInt64;
inline constexpr Dtypes kWideUnsigned = kUInt16 | kUInt32 | kUInt64;
inline constexpr Dtypes kFloat8 = kFloat8E5m2 | kFloat8E4m3 | kFloat8E8m0;
inline constexpr Dtypes kHalves = kFloat16 | kBrainFloat16;
inline constexpr Dtypes kFloats = kHalves | kFloat32;
inline constexpr Dtypes kComplex = kComplex64 | kComplex128;

}  // namespace dtypes

// Such as "float16, float32".
std::string dtype_names(Dtypes set);

// As the card's errors spell them: "DT_FLOAT16, DT_FLOAT".
std::string vendor_dtype_names(Dtypes set);

}  // namespace foothill::chips
