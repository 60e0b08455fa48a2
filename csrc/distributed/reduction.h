// The arithmetic of all-reduce and its kin.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace foothill::distributed {

// In the order of c10d::ReduceOp.
enum class Reduction : uint8_t { kSum, kAvg, kProduct, kMin, kMax, kAnd, kOr, kXor, kNone };

// As Python spells it: "SUM".
std::string_view name_of(Reduction reduction);

bool can_reduce(Reduction reduction, c10::ScalarType dtype);

// Folds the operands in order into `result`, which may be one of them. float16 and bfloat16
// accumulate in float32 and round once. Sums and products of integers wrap. Their average is
// exact, and then truncated.
void reduce(Reduction reduction, c10::ScalarType dtype, std::span<const std::byte* const> operands,
            std::span<std::byte> result);

}  // namespace foothill::distributed
