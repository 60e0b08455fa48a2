// Division of a matrix product's result among threads.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/shared_work.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// The result, counted in tiles. A thread must prepare every row and column that it uses, and that
// cost is given in tiles too.
struct TileGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  double row_cost = 0;
  double column_cost = 0;
  int64_t grain = 1;  // The fewest tiles worth a thread.
  // If not 0, columns are worked this many at a time anyway, so threads can trade such strips.
  int64_t strip = 0;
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
  if (down == 1 && grid.strip != 0) {
    SharedWork work(grid.columns, across, grid.strip);
    return threads.run(across, [&](int64_t part) {
      work.take(part, [&](int64_t begin, int64_t end) {
        body(TileSpan{0, grid.rows}, TileSpan{begin, end});
      });
    });
  }
  const auto share = [](int64_t count, int64_t index, int64_t shares) {
    return TileSpan{count * index / shares, count * (index + 1) / shares};
  };
  threads.run(down * across, [&](int64_t part) {
    body(share(grid.rows, part / across, down), share(grid.columns, part % across, across));
  });
}

}  // namespace foothill::kernels
