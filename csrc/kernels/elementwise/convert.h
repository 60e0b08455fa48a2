// Conversion of contiguous elements between float32, float16 and bfloat16.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// Rounds to nearest even. The buffers must not overlap.
void convert(Input from, Output to, int64_t count, const Threads& threads = {});

}  // namespace foothill::kernels
