// Unless it is told otherwise, the card computes GELU's tanh form whatever `approximate` says.
#pragma once

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Empty for other operators.
Substitution gelu_substitution(const OperatorInfo& op);

}  // namespace foothill::dispatch
