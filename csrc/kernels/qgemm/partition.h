// Partitions the M x N result of a GEMM among threads, as a 2-D grid of rectangles. K is never
// split.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/shared_work.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// The result, counted in tiles. A thread must pack or fetch every row of A and column of B that it
// uses. Those costs are given as multiples of the time for one tile.
struct TileGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  double row_cost = 0;
  double column_cost = 0;
  int64_t grain = 1;  // The fewest tiles worth a thread.
  // NC in tiles. If not 0, and M is not split, idle threads steal such blocks from the others.
  int64_t column_block = 0;
};

struct IndexRange {
  int64_t begin = 0;
  int64_t end = 0;
};

// Calls body(rows, columns) on each rectangle of the grid whose slowest thread finishes soonest.
template <class Body>
void split_grid(const TileGrid& grid, const Threads& threads, const Body& body) {
  if (grid.rows == 0 || grid.columns == 0) return;
  const int64_t parts = threads.parts(grid.rows * grid.columns, grid.grain);
  int64_t down = 1;
  double least = HUGE_VAL;
  for (int64_t tried = 1; tried <= std::min(parts, grid.rows); ++tried) {
    const auto rows = static_cast<double>(divide_up(grid.rows, tried));
    const auto columns = static_cast<double>(divide_up(grid.columns, parts / tried));
    const double cost = rows * columns + rows * grid.row_cost + columns * grid.column_cost;
    if (cost < least) {
      least = cost;
      down = tried;
    }
  }
  const int64_t across = std::min(parts / down, grid.columns);
  if (down == 1 && grid.column_block != 0) {
    SharedWork work(grid.columns, across, grid.column_block);
    return threads.run(across, [&](int64_t part) {
      work.take(part, [&](int64_t begin, int64_t end) {
        body(IndexRange{0, grid.rows}, IndexRange{begin, end});
      });
    });
  }
  const auto share = [](int64_t count, int64_t index, int64_t shares) {
    return IndexRange{count * index / shares, count * (index + 1) / shares};
  };
  threads.run(down * across, [&](int64_t part) {
    body(share(grid.rows, part / across, down), share(grid.columns, part % across, across));
  });
}

}  // namespace foothill::kernels
