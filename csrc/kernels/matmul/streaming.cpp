// Products with so few rows that memory bounds them: the right operand is read once, in place.
#include <algorithm>

#include "kernels/matmul/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/streaming.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr int64_t kBytesAhead = 2048;

// sums += a[:, k : k + kSteps] * b[k : k + kSteps, :], for a `b` with contiguous rows.
template <int kRows, int kSteps, class T>
HWY_INLINE void add_scaled_rows(const Strip strip, int64_t k, const T* b, int64_t b_stride) {
  const FloatTag d;
  Floats scales[kRows * kSteps];
  unrolled<kRows * kSteps>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
    scales[i] = hn::Set(d, strip.a[i / kSteps * strip.a_stride + k + i % kSteps]);
  });
  const auto add_vector = [&](int64_t at, int64_t count) FOOTHILL_INLINE_LAMBDA {
    Floats partial[kRows];
    unrolled<kSteps>([&](int64_t step) FOOTHILL_INLINE_LAMBDA {
      const T* from = b + (k + step) * b_stride + at;
      if constexpr (kRows > 2) prefetch(from, kSteps * b_stride);
      const Floats right = count == kLanes ? load(d, from) : load(d, from, count);
      unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats scale = scales[r * kSteps + step];
        partial[r] = step == 0 ? hn::Mul(scale, right) : hn::MulAdd(scale, right, partial[r]);
      });
    });
    unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
      float* sums = strip.sums + r * strip.sums_stride + at;
      hn::StoreU(hn::Add(hn::LoadU(d, sums), partial[r]), d, sums);
    });
  };
  int64_t at = 0;
  for (; at + kLanes <= strip.columns; at += kLanes) add_vector(at, kLanes);
  if (at < strip.columns) add_vector(at, strip.columns - at);
}

template <int kRows, class T>
void stream_rows(const Strip& strip, const T* b, int64_t b_stride) {
  constexpr int kSteps = kRows == 1 ? 8 : 4;
  int64_t k = 0;
  for (; k + kSteps <= strip.depth; k += kSteps) {
    add_scaled_rows<kRows, kSteps>(strip, k, b, b_stride);
  }
  for (; k < strip.depth; ++k) add_scaled_rows<kRows, 1>(strip, k, b, b_stride);
}

// to[i * step] += the sum of the lanes of v[i]. Folding four vectors together shares the shuffles.
template <int kCount>
HWY_INLINE void add_sums_of_lanes(const Floats* v, float* to, int64_t step) {
  const FloatTag d;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount == 4) {
    const auto fold = [&](Floats low, Floats high) FOOTHILL_INLINE_LAMBDA {
      return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    };
    Floats all = fold(fold(v[0], v[1]), fold(v[2], v[3]));
    unrolled<hwy::CeilLog2(kLanes / 4)>([&](int64_t /*round*/)
                                            FOOTHILL_INLINE_LAMBDA { all = fold(all, all); });
    HWY_ALIGN float lanes[kLanes];
    hn::Store(all, d, lanes);
    for (int i = 0; i < kCount; ++i) to[i * step] += lanes[i];
    return;
  }
#endif
  for (int i = 0; i < kCount; ++i) to[i * step] += sum_of_lanes(d, v[i]);
}

// Adds the dot products for kColumns columns that are `spacing` apart, and each contiguous in `b`.
template <int kRows, int kColumns, class T>
HWY_INLINE void add_dot_products(const Strip& strip, int64_t column, int64_t spacing, const T* b,
                                 int64_t b_stride) {
  const FloatTag d;
  Floats dots[kRows * kColumns];
  unrolled<kRows * kColumns>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { dots[i] = hn::Zero(d); });
  const auto add_vector = [&](int64_t k, int64_t count) FOOTHILL_INLINE_LAMBDA {
    unrolled<kColumns>([&](int64_t c) FOOTHILL_INLINE_LAMBDA {
      const T* from = b + (column + c * spacing) * b_stride + k;
      prefetch(from, kBytesAhead / sizeof(T));
      const Floats right = count == kLanes ? load(d, from) : load(d, from, count);
      unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats left = hn::LoadU(d, strip.a + r * strip.a_stride + k);
        dots[r * kColumns + c] = hn::MulAdd(left, right, dots[r * kColumns + c]);
      });
    });
  };
  int64_t k = 0;
  for (; k + kLanes <= strip.depth; k += kLanes) add_vector(k, kLanes);
  if (k < strip.depth) add_vector(k, strip.depth - k);
  unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    add_sums_of_lanes<kColumns>(dots + r * kColumns, strip.sums + r * strip.sums_stride + column,
                                spacing);
  });
}

// Columns taken together are far apart, so that memory sees a few long streams, not many short
// ones.
template <int kRows, class T>
void stream_columns(const Strip strip, const T* b, int64_t b_stride) {
  constexpr int kColumns = kHas32Registers || kRows <= 3 ? 4 : 2;
  const int64_t spacing = strip.columns / kColumns;
  for (int64_t column = 0; column < spacing; ++column) {
    add_dot_products<kRows, kColumns>(strip, column, spacing, b, b_stride);
  }
  for (int64_t column = spacing * kColumns; column < strip.columns; ++column) {
    add_dot_products<kRows, 1>(strip, column, 0, b, b_stride);
  }
}

void stream(const Strip& strip, const InputMatrix& b) {
  for (int64_t row = 0; row < strip.rows && !strip.accumulate; ++row) {
    std::fill_n(strip.sums + row * strip.sums_stride, round_up(strip.columns, kLanes), 0.0F);
  }
  with_element_type(b.data.precision, [&]<class T>(T) {
    with_constant<kMaxStreamRows>(strip.rows, [&]<int kRows>() {
      if (b.column_stride == 1) return stream_rows<kRows>(strip, b.data.as<T>(), b.row_stride);
      stream_columns<kRows>(strip, b.data.as<T>(), b.column_stride);
    });
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(stream);

void multiply_unpacked(const Strip& strip, const InputMatrix& b) {
  HWY_DYNAMIC_DISPATCH(stream)(strip, b);
}

}  // namespace foothill::kernels
#endif
