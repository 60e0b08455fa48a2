// Division of a matrix product's result among threads.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/buffer.h"
#include "kernels/threads.h"

namespace foothill::kernels {

// The result, counted in tiles. A thread must prepare every row and column that it uses, and that
// cost is given in tiles too.
struct TileGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  double row_cost = 0;
  double column_cost = 0;
  int64_t grain = 1;  // The fewest tiles worth a thread.
};

struct TileSpan {
  int64_t begin = 0;
  int64_t end = 0;
};

// Calls body(rows, columns) on the rectangles whose slowest one finishes soonest.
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
  const auto share = [](int64_t count, int64_t index, int64_t shares) {
    return TileSpan{count * index / shares, count * (index + 1) / shares};
  };
  threads.run(down * across, [&](int64_t part) {
    body(share(grid.rows, part / across, down), share(grid.columns, part % across, across));
  });
}

}  // namespace foothill::kernels
