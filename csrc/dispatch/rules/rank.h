// The vendor's kernels take at most 8 dimensions.
#pragma once

#include "chips/operators.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

inline constexpr int64_t kMostKernelDimensions = 8;

// For an operator with a kernel on the card.
Rule rank_rule(const OperatorInfo& op, chips::CardKernels kernels);

// For an operator of ATB, whose front end checks the host's tensors too.
Rule atb_rank_rule(const OperatorInfo& op);

}  // namespace foothill::dispatch
