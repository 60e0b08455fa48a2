// The card's refusals and warnings, in its own words. Lenient mode returns from each.
#pragma once

#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>

#include <optional>
#include <string>
#include <string_view>

#include "chips/operators.h"

namespace foothill::runtime {

constexpr chips::Dtypes bit_of(c10::ScalarType dtype) {
  return chips::dtype_bit(static_cast<int>(dtype));
}

// False inside a kernel, and in the steps that autograd takes by itself.
bool is_users_conversion();

// `used` are the dtypes of the call that the refusal covers.
void refuse_as_reported(std::string_view op, const chips::ReportedRefusal& refusal,
                        chips::Dtypes used);

// For a chip that can only store bfloat16.
void refuse_bfloat16(std::string_view op, std::string_view vendor_kernel);

// Refuses a new complex tensor while jit_compile is on.
void check_new_dtype(std::string_view op, c10::ScalarType dtype);

// Refuses channels_last and its like with the card's `message`, and says whether it did.
bool refuse_memory_format(std::string_view op, std::optional<c10::MemoryFormat> format,
                          const char* message);

// What a conversion to float64 that names no device gives.
c10::ScalarType instead_of_float64();

// Warns that the card would run `name`, such as "aten::hypot.out", on the CPU, or refuses to.
void fall_back_to_cpu(const std::string& name);

}  // namespace foothill::runtime
