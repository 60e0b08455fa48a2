// The rules of new tensors, copies and conversions, which torch_npu applies by itself and not in a
// vendor's kernel.
#pragma once

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Whether `op` is one of those, and so has no other rules.
bool add_conversion_rules(OperatorInfo& op);

// Refuses a new complex tensor while jit_compile is on.
void check_new_dtype(std::string_view op, c10::ScalarType dtype);
void check_new_dtypes(std::string_view op, ConstValues results);

// Each refuses channels_last and its like, in the card's words. These operators launch nothing
// themselves, so their kernels ask.
void check_empty_format(std::optional<c10::MemoryFormat> format);
bool refuses_contiguous_format(c10::MemoryFormat format);

// For the operators that pass over channels_last. Says whether this call is to be contiguous.
bool ignores_memory_format(std::string_view op, std::optional<c10::MemoryFormat> format);

}  // namespace foothill::dispatch
