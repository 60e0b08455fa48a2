// Copies of strided and broadcast elements. The loop's first input is the source, which must not
// overlap the result.
#pragma once

#include <cstdint>

#include "kernels/common/threads.h"
#include "kernels/elementwise/loop.h"

namespace foothill::kernels {

// Of 1, 2, 4 or 8 bytes each.
void copy_elements(const Loop& loop, int64_t element_size, const void* from, void* to,
                   const Threads& threads = {});

}  // namespace foothill::kernels
