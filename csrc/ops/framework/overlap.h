// Checks of the arguments that a kernel writes in place.
#pragma once

#include <ATen/MemoryOverlap.h>

#include "ops/framework/call.h"
#include "runtime/races/region.h"

namespace foothill::ops {

// Exact for strided views too, such as the slices of one projection.
inline bool overlaps(const Tensor& first, const Tensor& second) {
  if (!first.is_alias_of(second) || first.numel() == 0 || second.numel() == 0) return false;
  const auto region = [](const Tensor& tensor) {
    const int64_t bytes = tensor.element_size();
    return runtime::races::Region::strided(tensor.storage_offset() * bytes, tensor.sizes(),
                                           tensor.strides(), bytes, bytes);
  };
  return region(first).overlaps(region(second));
}

// It must overlap neither itself nor another input, though it may be the one named `twin`. Not for
// meta tensors.
inline void check_writable(const Call& call, const Argument& written, std::string_view twin = {}) {
  at::assert_no_internal_overlap(written);
  for (const Argument& other : call.inputs()) {
    if (!overlaps(written, other)) continue;
    const bool is_itself = (other.name == written.name || other.name == twin) &&
                           other.const_data_ptr() == written.const_data_ptr() &&
                           other.strides() == written.strides();
    call.check(is_itself, kOpsParam, written.name, " is written in place, so it must not overlap ",
               other.name);
  }
}

// For arguments that are about to be written: bad input if one overlaps itself or another.
inline void check_apart(const Call& call, c10::ArrayRef<Argument> targets) {
  if (call.is_meta()) return;
  for (size_t i = 0; i < targets.size(); ++i) {
    const Argument& target = targets[i];
    call.check(at::has_internal_overlap(target) != at::MemOverlap::Yes, kOpsParam, target.name,
               " must not overlap itself, but has strides ", target.strides());
    for (const Argument& other : targets.slice(0, i)) {
      call.check(!overlaps(target, other), kOpsParam, target.name, " must not share memory with ",
                 other.name);
    }
  }
}

}  // namespace foothill::ops
