#include "kernels/conv/depthwise_tiling.h"

#include <algorithm>

#include "kernels/conv/depthwise.h"
#include "kernels/conv/im2col.h"

namespace foothill::kernels::depthwise {
namespace {

constexpr int64_t kUsualPositions = 2048;
constexpr int64_t kSpansInTile = 4;  // At least, so that few positions are read twice.
constexpr Extent kOnes = {1, 1, 1};

// In floating point, since three extents can overflow.
double positions_in(const Extent& extent) {
  return static_cast<double>(extent[0] * extent[1]) * static_cast<double>(extent[2]);
}

Extent span_of(const ConvolutionShape& s) {
  Extent span;
  for (int axis = 0; axis < 3; ++axis) span[axis] = (s.kernel[axis] - 1) * s.dilation[axis] + 1;
  return span;
}

int64_t floor_of(int64_t value, int64_t divisor) {
  return value >= 0 ? value / divisor : -divide_up(-value, divisor);
}

// Halves the longest axis until both a tile and its source fit. Cut rows are read in short runs,
// so the width counts for less.
void choose_tile(const Extent& reach, double most, Tiling& t) {
  for (t.tile = t.result;;) {
    int longest = -1;
    const auto length = [&](int axis) { return t.tile[axis] * (axis == 2 ? 1 : 32); };
    for (int axis = 0; axis < 3; ++axis) {
      t.pitch[axis] = (t.tile[axis] - 1) / t.period[axis] * t.step[axis] + reach[axis] + 1;
      if (t.tile[axis] > t.period[axis] && (longest < 0 || length(axis) > length(longest)))
        longest = axis;
    }
    if (longest < 0 || std::max(positions_in(t.pitch), positions_in(t.tile)) <= most) return;
    t.tile[longest] = round_up(divide_up(t.tile[longest], 2), t.period[longest]);
  }
}

}  // namespace

bool suits(const ConvolutionShape& s) {
  return s.groups > 1 && s.in_channels == 1 && s.out_channels == 1 &&
         kSpansInTile * positions_in(span_of(s)) <= kMaxPositions &&
         positions_in(s.stride) <= kUsualPositions;
}

Tiling::Tiling(const ConvolutionShape& s, bool transposed)
    : source(transposed ? s.output : s.input),
      result(transposed ? s.input : s.output),
      period(transposed ? s.stride : kOnes),
      step(transposed ? kOnes : s.stride),
      phases(volume(period)) {
  // A tap reaches the results of one phase, from this far along the source.
  const auto offset = [&](int axis, int64_t tap) {
    const int64_t at = tap * s.dilation[axis] - s.padding[axis];
    return transposed ? -floor_of(at, period[axis]) : at;
  };
  Extent reach;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t last = offset(axis, s.kernel[axis] - 1);
    lead[axis] = std::min(offset(axis, 0), last);
    reach[axis] = std::max(offset(axis, 0), last) - lead[axis];
  }
  choose_tile(reach, std::max<double>(kUsualPositions, kSpansInTile * positions_in(span_of(s))),
              *this);
  for (int axis = 0; axis < 3; ++axis) tiles[axis] = divide_up(result[axis], tile[axis]);

  int64_t index = 0;
  for_each_index(s.kernel, [&](const Extent& tap) {
    int64_t phase = 0;
    int64_t shift = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t at = tap[axis] * s.dilation[axis] - s.padding[axis];
      phase = phase * period[axis] + at - floor_of(at, period[axis]) * period[axis];
      shift = shift * pitch[axis] + offset(axis, tap[axis]) - lead[axis];
    }
    phases[phase].push_back({index++, shift});
  });
}

Box Tiling::tile_at(int64_t index) const {
  Box box{};
  for (int axis = 2; axis >= 0; index /= tiles[axis--]) {
    box.first[axis] = index % tiles[axis] * tile[axis];
    box.size[axis] = std::min(tile[axis], result[axis] - box.first[axis]);
  }
  return box;
}

Box Tiling::source_of(const Box& results) const {
  Box box{{}, pitch};
  for (int axis = 0; axis < 3; ++axis) {
    box.first[axis] = results.first[axis] / period[axis] * step[axis] + lead[axis];
  }
  return box;
}

}  // namespace foothill::kernels::depthwise
