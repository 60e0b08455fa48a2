// Operators that the card lacks, and runs on the CPU.
#pragma once

#include "chips/operators.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Whether the card has neither a kernel for the ATen operator nor a composite to build it on.
bool falls_back(const c10::OperatorHandle& op, const chips::OperatorRules& card);

// Warns of the fallback, or refuses it if the program has switched fallbacks off.
Rule fallback_rule(const c10::OperatorHandle& op);

}  // namespace foothill::dispatch
