// The bytes that a strided view touches: equal runs, placed on a grid.
#pragma once

#include <c10/util/ArrayRef.h>

#include <cstdint>
#include <vector>

namespace foothill::runtime::races {

struct Region {
  struct Axis {
    int64_t stride;
    int64_t count;

    bool operator==(const Axis&) const = default;
  };

  static Region dense(uintptr_t begin, int64_t bytes) { return {begin, bytes, bytes, {}}; }

  // Strides count `unit` bytes, and may be negative. No size is 0.
  static Region strided(uintptr_t first, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        int64_t unit, int64_t item_bytes);

  // Exact: interleaved views, such as two ranges of columns, do not overlap.
  bool overlaps(const Region& other) const;

  bool operator==(const Region&) const = default;

  uintptr_t begin;
  int64_t run;
  int64_t extent;  // From the first byte to past the last.
  std::vector<Axis> axes;
};

}  // namespace foothill::runtime::races
