// The place of the largest or the smallest element along one axis.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/reduce/axis.h"

namespace foothill::kernels {

enum class Extreme { kLargest, kSmallest };

// A NaN beats any number, and the first of equals wins. The axis is shorter than 2^31.
void find_extreme(Extreme which, AxisShape shape, Input x, int64_t* places, const Threads& threads);

}  // namespace foothill::kernels
