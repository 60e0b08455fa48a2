// A contiguous array as seen by a kernel that works along one of its axes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/shared_work.h"
#include "kernels/elementwise/rows.h"

namespace foothill::kernels {

// The sizes before the axis, along it and after it. None is zero. If `inner` is 1, the elements
// along the axis are a *row*, and otherwise a *column*.
struct AxisShape {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// How many adjacent columns are taken at once, each in its own vector lane.
inline constexpr int64_t kTileColumns = 256;

// Calls body(begin, end) on ranges of rows.
template <class Body>
void share_rows(AxisShape shape, const Threads& threads, const Body& body) {
  constexpr int64_t kCostOfRow = 32;  // In elements.
  share_work(threads, shape.outer, divide_up(kFusedGrain, shape.length + kCostOfRow), body);
}

// Calls body(outer, first_column, columns) on each tile.
template <class Body>
void share_column_tiles(AxisShape shape, const Threads& threads, const Body& body) {
  const int64_t tiles = divide_up(shape.inner, kTileColumns);
  const int64_t grain = divide_up(kFusedGrain, shape.length * std::min(shape.inner, kTileColumns));
  share_work(threads, shape.outer * tiles, grain, [&](int64_t tile, int64_t end) {
    for (; tile < end; ++tile) {
      const int64_t first = tile % tiles * kTileColumns;
      body(tile / tiles, first, std::min(kTileColumns, shape.inner - first));
    }
  });
}

}  // namespace foothill::kernels
