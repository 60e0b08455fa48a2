// The dtypes that the card refuses for an ATen operator, and those that it may not take.
#pragma once

#include "chips/operators.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

Rule dtype_rule(const OperatorInfo& op, const chips::OperatorRules& card);

// Those of the npu tensors among the values.
chips::Dtypes dtypes_on_npu(ConstValues values);

// For a chip that can only store bfloat16.
void refuse_bfloat16(std::string_view op, std::string_view vendor_kernel);

}  // namespace foothill::dispatch
