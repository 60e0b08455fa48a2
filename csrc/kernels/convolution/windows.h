// The matrix of sliding windows over a batch of images ("im2col"), read a block at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/convolution/convolution.h"
#include "kernels/matmul/matrix.h"

namespace foothill::kernels {

// There is one matrix for each group. Its row (channel, tap) and column (image, q), for q in
// `grid`, holds that channel at q * step + taps[tap], or zero if this is outside the image.
struct Windows {
  Input images;  // [batch, groups * channels, extent...]
  int64_t batch;
  int64_t groups;
  int64_t channels;
  Extent extent;
  Extent grid;
  Extent step;
  std::vector<Extent> taps;

  int64_t rows() const { return channels * std::ssize(taps); }
  int64_t columns() const { return batch * volume(grid); }
};

// As read_block() does for a matrix in memory.
void read_windows(const Windows& windows, const Block& block, float* to, int64_t stride);

}  // namespace foothill::kernels
