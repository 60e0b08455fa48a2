// Scans and transforms whose result has another dtype on the card, because its front end reads an
// argument differently. chips/rules/reductions.yaml has the findings.
#pragma once

#include "chips/operators.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Empty for other operators.
Substitution reduction_substitution(const OperatorInfo& op, const chips::OperatorRules& card);

}  // namespace foothill::dispatch
