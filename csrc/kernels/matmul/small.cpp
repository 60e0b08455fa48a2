// Products so small that planning blocks and calling the packers would take longer than the sums.
// Each operand is widened whole, and results go from the registers to the destination.
#include <algorithm>

#include "kernels/matmul/plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/small.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kRows = 8;  // Enough sums to hide their latency.

struct SmallMatrix {
  HWY_ALIGN float values[kMaxSmallSide][kMaxSmallSide];
};

// kWhole says that all sizes are whole vectors.
template <bool kWhole, class T>
HWY_INLINE Floats load_some(const T* from, int64_t count) {
  return kWhole ? load(FloatTag(), from) : load(FloatTag(), from, count);
}

template <bool kWhole, class T>
HWY_INLINE void widen_matrix(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows,
                             int64_t columns, SmallMatrix& to) {
  const FloatTag d;
  for (int64_t c = 0; c < columns; c += kLanes) {
    if (column_stride == 1) {
      HWY_UNROLL(4)
      for (int64_t r = 0; r < rows; ++r) {
        hn::Store(load_some<kWhole>(from + r * row_stride + c, columns - c), d, &to.values[r][c]);
      }
      continue;
    }
    for (int64_t r = 0; r < rows; r += kLanes) {
      Floats square[kLanes];
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        const int64_t column = kWhole ? c + i : std::min(c + i, columns - 1);
        square[i] = load_some<kWhole>(from + column * column_stride + r, rows - r);
      });
      transpose(square);
      unrolled<kLanes>(
          [&](int64_t i) FOOTHILL_INLINE_LAMBDA { hn::Store(square[i], d, &to.values[r + i][c]); });
    }
  }
}

// Stores up to two rows.
template <bool kWhole, class T>
HWY_INLINE void store_two(const Floats* sums, T* to, int64_t stride, int64_t rows, int64_t columns,
                          [[maybe_unused]] bool quickly) {
#if FOOTHILL_PAIRS
  if constexpr (kWhole && std::is_same_v<T, BFloat16>) {
    if (quickly && !has_subnormal(sums[0].raw, sums[1].raw)) {
      const __m512i both = round_two_vectors(sums[0].raw, sums[1].raw);
      _mm256_storeu_epi16(to, _mm512_castsi512_si256(both));
      return _mm256_storeu_epi16(to + stride, _mm512_extracti64x4_epi64(both, 1));
    }
  }
#endif
  unrolled<2>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    if (r >= rows) return;
    kWhole ? store(sums[r], FloatTag(), to + r * stride)
           : store(sums[r], FloatTag(), to + r * stride, columns);
  });
}

template <bool kWhole, class T>
HWY_NOINLINE void multiply_some(const Problem& p, int64_t begin, int64_t end) {
  const FloatTag d;
  const auto [batch, rows, depth, columns] = p.shape;
  const InputMatrix a = *p.a.matrix;
  const InputMatrix b = *p.b.matrix;
  const OutputMatrix c = p.destination->c;
  const bool quickly = rounds_in_hardware();
  SmallMatrix left;
  SmallMatrix right;
  std::fill_n(&left.values[0][0] + rows * kMaxSmallSide,
              (round_up(rows, kRows) - rows) * kMaxSmallSide, 0.0F);
  for (int64_t n = begin; n < end; ++n) {
    widen_matrix<kWhole>(a.data.as<T>() + n * a.batch_stride, a.row_stride, a.column_stride, rows,
                         depth, left);
    widen_matrix<kWhole>(b.data.as<T>() + n * b.batch_stride, b.row_stride, b.column_stride, depth,
                         columns, right);
    for (int64_t top = 0; top < rows; top += kRows) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        Floats sums[kRows];
        unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA { sums[r] = hn::Zero(d); });
        const float* in_left = left.values[top];
        for (int64_t k = 0; k < depth; ++k, ++in_left) {
          const Floats row = hn::Load(d, &right.values[k][column]);
          unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
            sums[r] = hn::MulAdd(hn::Set(d, in_left[r * kMaxSmallSide]), row, sums[r]);
          });
        }
        T* const to = c.data.as<T>() + n * c.batch_stride + top * c.row_stride + column;
        unrolled<kRows / 2>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
          store_two<kWhole>(sums + 2 * i, to + 2 * i * c.row_stride, c.row_stride,
                            rows - top - 2 * i, columns - column, quickly);
        });
      }
    }
  }
}

}  // namespace

void multiply_small_batch(const Problem& p, int64_t begin, int64_t end) {
  const bool whole = (p.shape.rows | p.shape.depth | p.shape.columns) % kLanes == 0;
  with_element_type(p.a.precision, [&]<class T>(T) {
    whole ? multiply_some<true, T>(p, begin, end) : multiply_some<false, T>(p, begin, end);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(multiply_small_batch);

void multiply_small(const Problem& problem, const Threads& threads) {
  const auto [batch, rows, depth, columns] = problem.shape;
  threads.split(batch, (1 << 17) / (rows * depth * round_up(columns, kMaxLanes)),
                [&](int64_t begin, int64_t end) {
                  HWY_DYNAMIC_DISPATCH(multiply_small_batch)(problem, begin, end);
                });
}

}  // namespace foothill::kernels
#endif
