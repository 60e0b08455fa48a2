// Pinned host memory: ordinary memory whose ranges are remembered, so that is_pinned() can answer.
#pragma once

#include <c10/core/Allocator.h>

namespace foothill::runtime {

c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);
void register_pinned_allocator();

}  // namespace foothill::runtime
