// Pinned host memory: ordinary memory whose ranges are remembered, so that is_pinned() can answer.
#pragma once

#include <c10/core/Allocator.h>

namespace foothill::runtime {

c10::Allocator* pinned_allocator();

// The start of the pinned block that holds `data`, or null.
const void* pinned_block_of(const void* data);
inline bool is_pinned(const void* data) {
  return pinned_block_of(data) != nullptr;
}

void register_pinned_allocator();

}  // namespace foothill::runtime
