// A partial im2col, as in MEC or kn2row: taps share rows of B, and read them at different offsets.
//
// Along a *shifted* axis, taps that lie a multiple of the stride apart read the same values at
// different output pixels. im2col then gathers only the first stride's worth of taps, on a grid
// that is a little larger than the output. The GEMM runs over that whole grid, and the epilogue
// drops the columns that are not outputs. A 3x3 kernel at stride 1 gathers one tap, not nine.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/conv/padded_grid.h"
#include "kernels/qconv/conv.h"

namespace foothill::kernels {

class ShiftedTaps {
 public:
  static bool can_shift(const ConvAxis& axis) {
    return axis.kernel > 1 &&
           (axis.stride == 1 || (axis.dilation == 1 && axis.kernel > axis.stride));
  }

  ShiftedTaps(const QuantConvShape& shape, bool shifts_y, bool shifts_x)
      : y_{shape.y, shifts_y}, x_{shape.x, shifts_x}, gathered_(shape) {
    gathered_.y = y_.gathered();
    gathered_.x = x_.gathered();
    const int64_t height = gathered_.y.outputs();
    const int64_t width = gathered_.x.outputs();
    const bool has_gaps = width != shape.x.outputs();
    grid_ = {shape.batch, has_gaps ? Extent{1, height, width} : Extent{1, 1, height * width}};
    outputs_ = has_gaps ? Extent{1, shape.y.outputs(), shape.x.outputs()}
                        : Extent{1, 1, shape.output_plane()};
  }

  // The convolution to give to im2col. Its output pixels are the grid.
  const QuantConvShape& gathered() const { return gathered_; }

  // The GEMM's N: the grid up to its last output.
  int64_t columns() const { return grid_.batch == 0 ? 0 : grid_.span(outputs_); }

  int64_t gathered_tap(int64_t tap) const {
    return y_.gathered_tap(tap / x_.axis.kernel) * gathered_.x.kernel +
           x_.gathered_tap(tap % x_.axis.kernel);
  }

  int64_t shift(int64_t tap) const {
    return y_.shift(tap / x_.axis.kernel) * gathered_.x.outputs() + x_.shift(tap % x_.axis.kernel);
  }

  int64_t largest_shift() const { return shift(y_.axis.kernel * x_.axis.kernel - 1); }

  // Calls body(image, position in it, columns before, count) on the outputs among some columns.
  template <class Body>
  void for_each_run(int64_t first, int64_t count, const Body& body) const {
    grid_.for_each_row(outputs_, first, count, body);
  }

 private:
  struct Axis {
    ConvAxis axis;
    bool is_shifted;

    int64_t gathered_tap(int64_t tap) const { return is_shifted ? tap % axis.stride : tap; }
    int64_t shift(int64_t tap) const { return is_shifted ? tap * axis.dilation / axis.stride : 0; }

    // Trailing padding is left out where the next line's leading padding can stand for it.
    ConvAxis gathered() const {
      if (!is_shifted) return axis;
      const int64_t reached = axis.outputs() + shift(axis.kernel - 1);
      const int64_t with_input = divide_up(axis.size + axis.padding, axis.stride);
      return {.size = axis.size,
              .kernel = axis.stride,
              .stride = axis.stride,
              .padding = axis.padding,
              .fixed_outputs = std::max({axis.outputs(), reached - axis.padding / axis.stride,
                                         std::min(reached, with_input)})};
    }
  };

  Axis y_;
  Axis x_;
  QuantConvShape gathered_;
  PaddedGrid grid_{};
  Extent outputs_{};
};

}  // namespace foothill::kernels
