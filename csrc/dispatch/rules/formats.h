// What storage formats mean for an ATen operator: which kernel generation they send it to, and
// which formats its results then have.
#pragma once

#include "chips/operators.h"
#include "chips/rule.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Refuses a call if no kernel of the chip takes its arguments' formats. Empty if the card has no
// kernel at all.
Rule format_rule(const OperatorInfo& op, const chips::OperatorRules& card);

// The kernel that the card would choose for this call of an ATen operator.
chips::Generation generation_of(std::string_view stem, chips::CardKernels kernels,
                                const c10::FunctionSchema& schema, ConstValues arguments);

void apply_formats(const Verdict& verdict, ConstValues results);

}  // namespace foothill::dispatch
