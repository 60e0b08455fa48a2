// What the channels-last kernels share: their arguments, and the walk over the output's windows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/conv/im2col.h"
#include "kernels/conv/nhwc/convolution.h"

namespace foothill::kernels::nhwc {

struct Job {
  const ConvolutionShape& shape;
  Path path;
  const float* input;
  const float* packed;
  const Epilogue& epilogue;
  float* output;
};

// The taps of one output pixel that lie inside the image. There may be none.
struct Window {
  int64_t origin;  // The input's pixel under tap (0, 0), if the padding were part of the image.
  int64_t y_begin;
  int64_t y_end;
  int64_t x_begin;
  int64_t x_end;

  int64_t pixel(const ConvolutionShape& s, int64_t y, int64_t x) const {
    return origin + y * s.dilation[1] * s.input[2] + x * s.dilation[2];
  }
};

// Along one axis, for a window whose first tap is at `start`.
inline std::pair<int64_t, int64_t> taps_inside(const ConvolutionShape& s, int axis, int64_t start) {
  const int64_t step = s.dilation[axis];
  const int64_t room = s.input[axis] - start;
  return {start >= 0 ? 0 : divide_up(-start, step),
          (s.kernel[axis] - 1) * step < room ? s.kernel[axis] : divide_up(room, step)};
}

// Calls body(window) for `count` pixels of the output, numbered through the whole batch.
template <class Body>
void for_each_window(const ConvolutionShape& s, int64_t first, int64_t count, const Body& body) {
  const auto walk = [&](int64_t line, int64_t across, int64_t /*done*/, int64_t length) {
    const int64_t top = line % s.output[1] * s.stride[1] - s.padding[1];
    const int64_t origin = (line / s.output[1] * s.input[1] + top) * s.input[2];
    const auto [y_begin, y_end] = taps_inside(s, 1, top);
    for (int64_t x = across; x < across + length; ++x) {
      const int64_t left = x * s.stride[2] - s.padding[2];
      const auto [x_begin, x_end] = taps_inside(s, 2, left);
      body(Window{origin + left, y_begin, y_end, x_begin, x_end});
    }
  };
  for_each_line(first, count, s.output[2], walk);
}

void convolve_depthwise(const Job& job, const Threads& threads);

}  // namespace foothill::kernels::nhwc
