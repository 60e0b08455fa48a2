// The smallest of x is the largest of -x, so every loop multiplies by a sign.
#include "kernels/reduce/argmax.h"

#include <algorithm>
#include <limits>

#include "kernels/common/paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/argmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;
constexpr float kLeast = -std::numeric_limits<float>::infinity();

// There must be one. A lane beyond the row can match only after one within it has.
template <class T, class Test>
HWY_INLINE int64_t first_that(const T* x, int64_t length, const Test& test) {
  int64_t at = 0;
  for (; at + kLanes < length; at += kLanes) {
    if (const intptr_t lane = hn::FindFirstTrue(d, test(load(d, x + at))); lane >= 0) {
      return at + lane;
    }
  }
  return at + hn::FindFirstTrue(d, test(load(d, x + at, length - at)));
}

// Finds the first block with the largest value, and searches only that.
template <class T>
HWY_INLINE int64_t place_in_row(float sign, const T* x, int64_t length) {
  constexpr int64_t kBlock = 512;
  const Floats signs = hn::Set(d, sign);
  float largest = kLeast;
  int64_t best = 0;
  for (int64_t at = 0; at < length; at += kBlock) {
    const int64_t count = std::min(kBlock, length - at);
    const int64_t whole = count & -kLanes;
    Floats most = hn::Set(d, kLeast);
    Floats other = most;
    auto has_nan = hn::FirstN(d, 0);
    const auto include = [&](Floats v) FOOTHILL_INLINE_LAMBDA {
      has_nan = hn::Or(has_nan, hn::IsNaN(v));
      const Floats larger = hn::Max(most, v);
      most = other;
      other = larger;
    };
    read_row(whole, x + at, [&](Floats v) FOOTHILL_INLINE_LAMBDA { include(hn::Mul(v, signs)); });
    if (const int64_t rest = count - whole; rest > 0) {
      const Floats tail = hn::Mul(load(d, x + at + whole, rest), signs);
      include(hn::IfThenElse(hn::FirstN(d, rest), tail, hn::Set(d, kLeast)));
    }
    if (!hn::AllFalse(d, has_nan)) {
      return at + first_that(x + at, count,
                             [](Floats v) FOOTHILL_INLINE_LAMBDA { return hn::IsNaN(v); });
    }
    if (const float found = hn::GetLane(hn::MaxOfLanes(d, hn::Max(most, other))); found > largest) {
      largest = found;
      best = at;
    }
  }
  const Floats wanted = hn::Set(d, largest * sign);
  return best + first_that(x + best, length - best,
                           [&](Floats v) FOOTHILL_INLINE_LAMBDA { return hn::Eq(v, wanted); });
}

template <class T>
void places_in_rows(float sign, const T* x, int64_t rows, int64_t length, int64_t* places) {
  for (int64_t row = 0; row < rows; ++row)
    places[row] = place_in_row(sign, x + row * length, length);
}

template <class T>
void places_in_columns(float sign, const T* x, AxisShape shape, int64_t columns, int64_t* places) {
  const hn::RebindToSigned<FloatTag> di;
  HWY_ALIGN float largest[kTileColumns];
  HWY_ALIGN int32_t best[kTileColumns];
  std::fill_n(largest, round_up(columns, kLanes), kLeast);
  std::fill_n(best, round_up(columns, kLanes), 0);
  for (int64_t step = 0; step < shape.length; ++step, x += shape.inner) {
    const auto steps = hn::Set(di, static_cast<int32_t>(step));
    for_each_vector(columns, [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      const Floats v = hn::Mul(load(d, x + i, count...), hn::Set(d, sign));
      const Floats most = hn::Load(d, largest + i);
      const auto stays = hn::Or(hn::Le(v, most), hn::IsNaN(most));
      hn::Store(hn::IfThenElse(stays, most, v), d, largest + i);
      hn::Store(hn::IfThenElse(hn::RebindMask(di, stays), hn::Load(di, best + i), steps), di,
                best + i);
    });
  }
  std::copy_n(best, columns, places);
}

}  // namespace

void extreme_of_rows(float sign, Input x, int64_t rows, int64_t length, int64_t* places) {
  with_element_type(x.precision,
                    [&]<class T>(T) { places_in_rows(sign, x.as<T>(), rows, length, places); });
}

void extreme_of_tile(float sign, Input x, AxisShape shape, int64_t columns, int64_t* places) {
  with_element_type(
      x.precision, [&]<class T>(T) { places_in_columns(sign, x.as<T>(), shape, columns, places); });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {
namespace {

enum class Path { kRows, kColumns };

Path select(AxisShape shape) {
  return choose_path<Path>({
      {Path::kRows, "argmax.rows", shape.inner == 1},
      {Path::kColumns, "argmax.columns"},
  });
}

}  // namespace

HWY_EXPORT(extreme_of_rows);
HWY_EXPORT(extreme_of_tile);

void find_extreme(Extreme which, AxisShape shape, Input x, int64_t* places,
                  const Threads& threads) {
  const float sign = which == Extreme::kLargest ? 1 : -1;
  if (select(shape) == Path::kRows) {
    return share_rows(shape, threads, [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(extreme_of_rows)(sign, x + begin * shape.length, end - begin,
                                            shape.length, places + begin);
    });
  }
  share_column_tiles(shape, threads, [&](int64_t outer, int64_t first, int64_t columns) {
    HWY_DYNAMIC_DISPATCH(extreme_of_tile)(sign, x + (outer * shape.length * shape.inner + first),
                                          shape, columns, places + outer * shape.inner + first);
  });
}

}  // namespace foothill::kernels
#endif
