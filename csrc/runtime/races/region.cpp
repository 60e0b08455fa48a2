#include "runtime/races/region.h"

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <span>

namespace foothill::runtime::races {
namespace {

using Axes = c10::SmallVector<Region::Axis, 8>;

// Whether some sum of stride * index, with 0 <= index < count, lies in [low, high]. The axes are in
// rising order of stride, and `most` is the largest such sum.
bool has_sum_within(std::span<const Region::Axis> axes, int64_t most, int64_t low, int64_t high) {
  if (high < 0 || low > most) return false;
  if (low <= 0 || high >= most) return true;
  const auto [stride, count] = axes.back();
  const int64_t rest = most - stride * (count - 1);
  const int64_t first = low > rest ? (low - rest + stride - 1) / stride : 0;
  for (int64_t index = first; index < count && index * stride <= high; ++index) {
    const int64_t taken = index * stride;
    if (has_sum_within(axes.first(axes.size() - 1), rest, low - taken, high - taken)) return true;
  }
  return false;
}

}  // namespace

Region Region::strided(uintptr_t first, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                       int64_t unit, int64_t item_bytes) {
  Region region = dense(first, item_bytes);
  Axes axes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1 || strides[i] == 0) continue;
    if (strides[i] < 0) region.begin += strides[i] * unit * (sizes[i] - 1);
    axes.push_back({std::abs(strides[i]) * unit, sizes[i]});
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  for (const Axis& axis : axes) {
    const int64_t reach = axis.stride * (axis.count - 1);
    region.extent += reach;
    if (axis.stride <= region.run) {
      region.run += reach;
    } else {
      region.axes.push_back(axis);
    }
  }
  return region;
}

// Two runs meet if their starts differ by less than a run. Counting the other's indices from their
// far end makes that difference a sum with positive terms, in which equal strides merge.
bool Region::overlaps(const Region& other) const {
  if (begin >= other.begin + other.extent || other.begin >= begin + extent) return false;
  std::vector<Axis> both = axes;
  for (const Axis& axis : other.axes) {
    const auto same = std::ranges::find(both, axis.stride, &Axis::stride);
    if (same != both.end()) {
      same->count += axis.count - 1;
    } else {
      both.push_back(axis);
    }
  }
  std::ranges::sort(both, {}, &Axis::stride);
  const int64_t last_start = static_cast<int64_t>(other.begin - begin) + other.extent - other.run;
  return has_sum_within(both, extent - run + other.extent - other.run, last_start - run + 1,
                        last_start + other.run - 1);
}

}  // namespace foothill::runtime::races
