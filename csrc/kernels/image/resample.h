// Nearest-neighbour resampling of contiguous planes, which only moves elements.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

struct ResampledAxis {
  int64_t input;
  std::vector<int32_t> sources;  // For each place of the result, that in the input.
};

void resample(int64_t planes, const ResampledAxis& down, const ResampledAxis& across, Input x,
              Output y, const Threads& threads);

}  // namespace foothill::kernels
