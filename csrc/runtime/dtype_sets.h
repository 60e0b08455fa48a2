// PyTorch's dtypes as members of the chip tables' sets.
#pragma once

#include <c10/core/ScalarType.h>

#include "chips/dtypes.h"

namespace foothill::runtime {

constexpr chips::Dtypes bit_of(c10::ScalarType dtype) {
  return chips::dtype_bit(static_cast<int>(dtype));
}

static_assert(bit_of(c10::kByte) == chips::dtypes::kUInt8 &&
              bit_of(c10::kBool) == chips::dtypes::kBool &&
              bit_of(c10::kBFloat16) == chips::dtypes::kBrainFloat16 &&
              bit_of(c10::kFloat8_e4m3fn) == chips::dtypes::kFloat8E4m3 &&
              bit_of(c10::kFloat8_e8m0fnu) == chips::dtypes::kFloat8E8m0 &&
              bit_of(c10::kUInt64) == chips::dtypes::kUInt64 &&
              static_cast<int>(c10::ScalarType::NumOptions) <= 64);

}  // namespace foothill::runtime
