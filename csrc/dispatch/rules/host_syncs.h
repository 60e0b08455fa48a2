// Operators after which, on a card, the host cannot go on until the result is there.
#pragma once

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Empty for other operators.
Rule host_sync_rule(const c10::OperatorHandle& op);

}  // namespace foothill::dispatch
