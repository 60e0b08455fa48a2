// What the optimisers' steps share.
#pragma once

#include <ATen/MemoryOverlap.h>

#include "ops/framework/call.h"

namespace foothill::ops::optimizer {

// The card holds the scalars in var's dtype, in which 0.999 may be 1 and 1e-8 may be 0.
inline double as_held(const at::Scalar& value, at::ScalarType dtype) {
  const auto single = static_cast<float>(value.toDouble());
  if (dtype == at::kFloat) return single;
  return dtype == at::kHalf ? static_cast<float>(at::Half(single))
                            : static_cast<float>(at::BFloat16(single));
}

inline void check_states(const Call& call, c10::ArrayRef<Argument> states) {
  for (size_t i = 0; i < states.size(); ++i) {
    const Argument& state = states[i];
    call.check_float(state);
    call.check_shape(state, states[0].sym_sizes());
    if (call.is_meta()) continue;
    call.check(at::has_internal_overlap(state) != at::MemOverlap::Yes, kOpsParam, state.name,
               " must not overlap itself, but has strides ", state.strides());
    for (const Argument& other : states.slice(0, i)) {
      const at::MemOverlapStatus overlap = at::get_overlap_status(state, other);
      call.check(overlap == at::MemOverlapStatus::No || overlap == at::MemOverlapStatus::TooHard,
                 kOpsParam, state.name, " must not share memory with ", other.name);
    }
  }
}

[[noreturn]] inline void fail_without_states(const Call& call) {
  call.fail(kOpsParam, call.op(), " is not implemented for Tensor: pass out=(var, m, v)");
}

}  // namespace foothill::ops::optimizer
