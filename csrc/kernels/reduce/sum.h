// Sums along the middle axis of contiguous [outer, length, inner] elements.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/reduce/axis.h"

namespace foothill::kernels {

// to = sums / divisor, in the precision of `from`. Adds pairwise in float32, so the error grows
// with log(length), and rounds once. Threads share the sums, but never one sum.
void sum(const AxisShape& shape, Input from, float divisor, Output to, const Threads& threads = {});

}  // namespace foothill::kernels
