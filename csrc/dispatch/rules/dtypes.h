// The dtypes that the card refuses for an ATen operator, and those that it may not take.
#pragma once

#include "chips/operators.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

Rule dtype_rule(const OperatorInfo& op, const chips::OperatorRules& card);

// Comes after the rules that refuse, since a refusal says more. Empty if the manual is silent.
Rule documented_dtype_rule(const OperatorInfo& op, const chips::OperatorRules& card);

// Those of the npu tensors among the values.
chips::Dtypes dtypes_on_npu(ConstValues values);

// For a chip that can only store bfloat16.
void refuse_bfloat16(std::string_view op, std::string_view vendor_kernel);

// Reports, if it is so, that the card may multiply float32 matrices in float16.
void report_float32_product(std::string_view op);

}  // namespace foothill::dispatch
