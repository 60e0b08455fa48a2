#include "kernels/reduce/sum.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/sum.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kInSequence = 16;  // Terms that are added one after another.
constexpr int64_t kStrip = 256;      // Columns that are summed together.
constexpr int64_t kGrain = 1 << 15;

template <class T>
float sum_of_row(const T* row, int64_t length) {
  constexpr int64_t kStep = 2 * kLanes;
  if (length > kInSequence * kStep) {
    const int64_t half = round_up(length / 2, kStep);
    return sum_of_row(row, half) + sum_of_row(row + half, length - half);
  }
  const FloatTag d;
  Floats first = hn::Zero(d);
  Floats second = hn::Zero(d);
  int64_t i = 0;
  for (; i + kStep <= length; i += kStep) {
    first = hn::Add(first, load(d, row + i));
    second = hn::Add(second, load(d, row + i + kLanes));
  }
  for (; i < length; i += kLanes) {
    first = hn::Add(first, load(d, row + i, std::min(kLanes, length - i)));
  }
  return sum_of_lanes(d, hn::Add(first, second));
}

// Fills `sums` up to a whole vector.
template <class T>
void sum_columns(const T* from, int64_t rows, int64_t stride, int64_t width, float* sums) {
  const FloatTag d;
  if (rows > kInSequence) {
    const int64_t half = round_up(rows / 2, kInSequence);
    HWY_ALIGN float others[kStrip];
    sum_columns(from, half, stride, width, sums);
    sum_columns(from + half * stride, rows - half, stride, width, others);
    for (int64_t i = 0; i < width; i += kLanes) {
      hn::Store(hn::Add(hn::Load(d, sums + i), hn::Load(d, others + i)), d, sums + i);
    }
    return;
  }
  const auto step = [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    Floats total = hn::Zero(d);
    for (int64_t row = 0; row < rows; ++row) {
      total = hn::Add(total, load(d, from + row * stride + i, count...));
    }
    hn::Store(total, d, sums + i);
  };
  int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) step(i);
  if (i < width) step(i, width - i);
}

template <class T>
void store_quotients(const float* sums, int64_t count, float divisor, T* to) {
  const FloatTag d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t lanes = std::min(kLanes, count - i);
    store(hn::Div(load(d, sums + i, lanes), hn::Set(d, divisor)), d, to + i, lanes);
  }
}

template <class T>
void sum_typed(const AxisShape& shape, const T* from, float divisor, T* to,
               const Threads& threads) {
  const int64_t length = shape.length;
  const int64_t inner = shape.inner;
  if (inner == 1) {
    return threads.split(shape.outer, kGrain / (length + 1), [&](int64_t begin, int64_t end) {
      float sums[kStrip];
      for (; begin < end; begin += kStrip) {
        const int64_t count = std::min(kStrip, end - begin);
        for (int64_t i = 0; i < count; ++i) {
          sums[i] = sum_of_row(from + (begin + i) * length, length);
        }
        store_quotients(sums, count, divisor, to + begin);
      }
    });
  }
  const int64_t strips = divide_up(inner, kStrip);
  const int64_t grain = kGrain / (length * std::min(inner, kStrip) + 1);
  threads.split(shape.outer * strips, grain, [&](int64_t begin, int64_t end) {
    HWY_ALIGN float sums[kStrip];
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t matrix = strip / strips;
      const int64_t column = strip % strips * kStrip;
      const int64_t width = std::min(kStrip, inner - column);
      sum_columns(from + matrix * length * inner + column, length, inner, width, sums);
      store_quotients(sums, width, divisor, to + matrix * inner + column);
    }
  });
}

}  // namespace

void sum_any(const AxisShape& shape, Input from, float divisor, Output to, const Threads& threads) {
  with_element_type(from.precision, [&]<class T>(T) {
    sum_typed(shape, from.as<T>(), divisor, to.as<T>(), threads);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(sum_any);

void sum(const AxisShape& shape, Input from, float divisor, Output to, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(sum_any)(shape, from, divisor, to, threads);
}

}  // namespace foothill::kernels
#endif
