#pragma once

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Refuses the kernels that the card cannot put into a graph.
void check_capturable(const OperatorInfo& op, ConstValues arguments);

}  // namespace foothill::dispatch
