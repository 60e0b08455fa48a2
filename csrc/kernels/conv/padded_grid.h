// A batch of images laid end to end in one line, with zeros between their rows, planes and images.
// A tap of a kernel with no stride is then the same shift at every position. Neighbours share their
// padding, so a 3x3 kernel on 56x56 images needs 57x57 places for each.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/conv/convolution.h"
#include "kernels/conv/im2col.h"

namespace foothill::kernels {

struct PaddedGrid {
  int64_t batch;
  Extent pitch;

  int64_t offset(const Extent& at) const { return (at[0] * pitch[1] + at[1]) * pitch[2] + at[2]; }

  // The places up to the last one that images of this extent use.
  int64_t span(const Extent& extent) const {
    return (batch - 1) * volume(pitch) + offset({extent[0] - 1, extent[1] - 1, extent[2]});
  }

  // Calls body(image, position in it, places before, count) on the parts of the images' rows that
  // lie in [first, first + count). That range may reach beyond the grid.
  template <class Body>
  void for_each_row(const Extent& extent, int64_t first, int64_t count, const Body& body) const {
    const int64_t start = std::max<int64_t>(first, 0);
    const int64_t end = std::min(first + count, span(extent));
    for_each_line(start, end - start, pitch[2],
                  [&](int64_t line, int64_t x, int64_t done, int64_t length) {
                    const int64_t y = line % pitch[1];
                    const int64_t z = line / pitch[1] % pitch[0];
                    if (z >= extent[0] || y >= extent[1] || x >= extent[2]) return;
                    body(line / pitch[1] / pitch[0], (z * extent[1] + y) * extent[2] + x,
                         start - first + done, std::min(length, extent[2] - x));
                  });
  }
};

}  // namespace foothill::kernels
