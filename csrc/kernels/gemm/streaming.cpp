// Products with so few rows that memory bounds them: the right operand is read once, in place.
#include <algorithm>

#include "kernels/common/cache.h"
#include "kernels/gemm/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/streaming.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr int64_t kBytesAhead = 2048;
[[maybe_unused]] constexpr int64_t kShortDepth = 256;

// sums += a[:, steps] * b[steps, :], for a `b` with contiguous rows. The steps start at k, and are
// `spacing` apart.
template <int kRows, int kSteps, class T>
HWY_INLINE void add_scaled_rows(const Strip strip, int64_t k, int64_t spacing, const T* b,
                                int64_t b_stride) {
  const FloatTag d;
  Floats scales[kRows * kSteps];
  unrolled<kRows * kSteps>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
    scales[i] = hn::Set(d, strip.a[i / kSteps * strip.a_stride + k + i % kSteps * spacing]);
  });
  const auto add_vector = [&](int64_t at, int64_t count) FOOTHILL_INLINE_LAMBDA {
    Floats partial[kRows];
    unrolled<kSteps>([&](int64_t step) FOOTHILL_INLINE_LAMBDA {
      const T* from = b + (k + step * spacing) * b_stride + at;
      if constexpr (kRows > 2) prefetch<kL2>(from, kSteps * b_stride);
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
  if constexpr (kRows == 1 && !kHas32Registers) {
    // Four long streams are a tenth quicker on Zen 3. Short rows are one stream as they are.
    const int64_t quarter = strip.columns >= 512 ? strip.depth / 4 : 0;
    for (; k < quarter; ++k) add_scaled_rows<kRows, 4>(strip, k, quarter, b, b_stride);
    k = 4 * quarter;
  }
  for (; k + kSteps <= strip.depth; k += kSteps) {
    add_scaled_rows<kRows, kSteps>(strip, k, 1, b, b_stride);
  }
  for (; k < strip.depth; ++k) add_scaled_rows<kRows, 1>(strip, k, 1, b, b_stride);
}

#if HWY_TARGET != HWY_SCALAR
// The sums of neighbouring lanes: those of `low`, and then those of `high`.
HWY_INLINE Floats fold(Floats low, Floats high) {
  return hn::Add(hn::ConcatEven(FloatTag(), high, low), hn::ConcatOdd(FloatTag(), high, low));
}
#endif

// to[i * step] += the sum of the lanes of v[i]. Folding four vectors together shares the shuffles.
template <int kCount>
HWY_INLINE void add_sums_of_lanes(const Floats* v, float* to, int64_t step) {
  const FloatTag d;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount == 4) {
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
// `overruns` lets a column that is shorter than a vector be loaded with those that follow it.
template <int kRows, int kColumns, class T>
HWY_INLINE void add_dot_products(const Strip& strip, int64_t column, int64_t spacing, const T* b,
                                 int64_t b_stride, bool overruns) {
  const FloatTag d;
  Floats dots[kRows * kColumns];
  unrolled<kRows * kColumns>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { dots[i] = hn::Zero(d); });
  const auto add_vector = [&](int64_t k, const auto& read) FOOTHILL_INLINE_LAMBDA {
    unrolled<kColumns>([&](int64_t c) FOOTHILL_INLINE_LAMBDA {
      const T* from = b + (column + c * spacing) * b_stride + k;
      prefetch<kL2>(from, kBytesAhead / sizeof(T));
      const Floats right = read(from);
      unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats left = read(strip.a + r * strip.a_stride + k);
        dots[r * kColumns + c] = hn::MulAdd(left, right, dots[r * kColumns + c]);
      });
    });
  };
  int64_t k = 0;
  for (; k + kLanes <= strip.depth; k += kLanes) {
    add_vector(k, [&](const auto* from) FOOTHILL_INLINE_LAMBDA { return load(d, from); });
  }
  if (const int64_t rest = strip.depth - k; rest > 0 && k > 0) {
    // Part of a vector is slow to load, so the last overlaps the one before.
    add_vector(strip.depth - kLanes, [&](const auto* from) FOOTHILL_INLINE_LAMBDA {
      return hn::IfThenZeroElse(hn::FirstN(d, kLanes - rest), load(d, from));
    });
  } else if (overruns) {
    add_vector(0, [&](const auto* from) FOOTHILL_INLINE_LAMBDA {
      return hn::IfThenElseZero(hn::FirstN(d, rest), load(d, from));
    });
  } else if (rest > 0) {
    add_vector(0, [&](const auto* from) FOOTHILL_INLINE_LAMBDA { return load(d, from, rest); });
  }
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
  const bool overruns =
      strip.depth > 0 && strip.depth < kLanes && b_stride == strip.depth && strip.columns > kLanes;
  const int64_t spacing = (strip.columns - (overruns ? kLanes : 0)) / kColumns;
  for (int64_t column = 0; column < spacing; ++column) {
    add_dot_products<kRows, kColumns>(strip, column, spacing, b, b_stride, overruns);
  }
  for (int64_t column = spacing * kColumns; column < strip.columns; ++column) {
    add_dot_products<kRows, 1>(strip, column, 0, b, b_stride, false);
  }
}

#if HWY_TARGET != HWY_SCALAR
// Lane i of the result is the sum of the lanes of v[i].
HWY_INLINE Floats sums_of_lanes(Floats (&v)[kLanes]) {
  unrolled<hwy::CeilLog2(kLanes)>([&](int64_t round) FOOTHILL_INLINE_LAMBDA {
    unrolled<kLanes / 2>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      if (i < kLanes / 2 >> round) v[i] = fold(v[2 * i], v[2 * i + 1]);
    });
  });
  return v[0];
}

// A short column would spend most of its time summing lanes, so a vector's worth are summed at
// once. Returns how many columns that covers.
template <int kRows, class T>
HWY_NOINLINE int64_t stream_short_columns(const Strip strip, const T* b, int64_t b_stride) {
  constexpr int64_t kColumns = kLanes / kRows;
  constexpr int64_t kStreams = 4;  // As in stream_columns().
  constexpr int64_t kAdjacent = kColumns / kStreams;
  constexpr bool kInPairs = std::is_same_v<T, BFloat16>;
  constexpr int64_t kStep = kInPairs ? 2 * kLanes : kLanes;
  const FloatTag d;
  if (strip.depth == 0 || strip.depth > kShortDepth || strip.depth % kStep != 0) return 0;
  const int64_t spacing = strip.columns / kColumns * kAdjacent;
  for (int64_t column = 0; column < spacing; column += kAdjacent, b += kAdjacent * b_stride) {
    Floats dots[kLanes];
    unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { dots[i] = hn::Zero(d); });
    for (int64_t k = 0; k < strip.depth; k += kStep) {
      const T* from = b + k;
      unrolled<kColumns>([&](int64_t c) FOOTHILL_INLINE_LAMBDA {
        prefetch<kL2>(from, kBytesAhead / sizeof(T));
        unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
          const float* a = strip.a + r * strip.a_stride + k;
          const Floats left = hn::LoadU(d, a);
          Floats& dot = dots[r * kColumns + c];
          if constexpr (kInPairs) {
            const Floats rest = hn::LoadU(d, a + kLanes);
            dot = hn::MulAdd(hn::ConcatEven(d, rest, left), BFloat16Pairs(from).even(), dot);
            dot = hn::MulAdd(hn::ConcatOdd(d, rest, left), BFloat16Pairs(from).odd(), dot);
          } else {
            dot = hn::MulAdd(left, load(d, from), dot);
          }
        });
        from += ((c + 1) % kAdjacent == 0 ? spacing - kAdjacent + 1 : 1) * b_stride;
        asm("" : "+r"(from));  // Or the compiler keeps a pointer for each column, and spills them.
      });
    }
    HWY_ALIGN float totals[kLanes];
    hn::Store(sums_of_lanes(dots), d, totals);
    const hn::CappedTag<float, kAdjacent> part;
    unrolled<kRows * kStreams>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      float* sums = strip.sums + i / kStreams * strip.sums_stride + i % kStreams * spacing + column;
      hn::StoreU(hn::Add(hn::LoadU(part, sums), hn::Load(part, totals + i * kAdjacent)), part,
                 sums);
    });
  }
  return spacing * kStreams;
}
#endif

void stream(const Strip& strip, const InputMatrix& b) {
  for (int64_t row = 0; row < strip.rows && !strip.accumulate; ++row) {
    std::fill_n(strip.sums + row * strip.sums_stride, round_up(strip.columns, kLanes), 0.0F);
  }
  with_element_type(b.data.precision, [&]<class T>(T) {
    with_constant<kMaxStreamRows>(strip.rows, [&]<int kRows>() {
      if (b.column_stride == 1) return stream_rows<kRows>(strip, b.data.as<T>(), b.row_stride);
      Strip rest = strip;
      const T* columns = b.data.as<T>();
#if HWY_TARGET != HWY_SCALAR
      // In float32 or with more rows, summing lanes is not what takes the time.
      if constexpr (sizeof(T) == 2 && kRows <= 2 && kLanes >= 8) {
        const int64_t done = stream_short_columns<kRows>(strip, columns, b.column_stride);
        if (done == strip.columns) return;
        rest.columns -= done;
        rest.sums += done;
        columns += done * b.column_stride;
      }
#endif
      stream_columns<kRows>(rest, columns, b.column_stride);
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
