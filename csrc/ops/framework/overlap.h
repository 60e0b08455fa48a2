#pragma once

#include <ATen/MemoryOverlap.h>

#include "ops/framework/call.h"

namespace foothill::ops {

// For arguments that are about to be written: bad input if one overlaps itself or another.
inline void check_apart(const Call& call, c10::ArrayRef<Argument> targets) {
  if (call.is_meta()) return;
  for (size_t i = 0; i < targets.size(); ++i) {
    const Argument& target = targets[i];
    call.check(at::has_internal_overlap(target) != at::MemOverlap::Yes, kOpsParam, target.name,
               " must not overlap itself, but has strides ", target.strides());
    for (const Argument& other : targets.slice(0, i)) {
      const at::MemOverlapStatus overlap = at::get_overlap_status(target, other);
      call.check(overlap == at::MemOverlapStatus::No || overlap == at::MemOverlapStatus::TooHard,
                 kOpsParam, target.name, " must not share memory with ", other.name);
    }
  }
}

}  // namespace foothill::ops
