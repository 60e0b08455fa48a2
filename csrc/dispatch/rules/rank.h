// The vendor's kernels take at most 8 dimensions.
#pragma once

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

inline constexpr int64_t kMostKernelDimensions = 8;

// For an operator with a kernel on the card. Only some are known to refuse more, and those have
// rules of their own, so this one gives a doubt.
Rule rank_rule(const OperatorInfo& op);

}  // namespace foothill::dispatch
