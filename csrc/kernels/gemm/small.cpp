// Small GEMM, for M, N and K up to 32, where planning and packing would cost more than the
// arithmetic. A and B are widened whole on the stack, and results go from registers straight to C.
#include "kernels/gemm/small.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/small.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/bf16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr bool kHasMasks = kLanes == kMaxLanes;
constexpr int64_t kMostRows = 8;  // Enough accumulators to hide FMA's latency.
// Without AVX-512's broadcasting operands, several vectors share each broadcast of A.
constexpr int kMostVectors = kHasMasks ? 1 : 3;

struct SmallMatrix {
  HWY_ALIGN float values[kMaxSmallSide][kMaxSmallSide];
};

// kWhole says that every vector is whole: the last of a side overlaps the one before if it must.
template <bool kWhole>
HWY_INLINE int64_t start_of_vector(int64_t at, int64_t size) {
  return kWhole ? std::min(at, size - kLanes) : at;
}

template <bool kWhole, class T>
HWY_INLINE Floats load_some(const T* from, int64_t count) {
  return kWhole ? load(FloatTag(), from) : load(FloatTag(), from, count);
}

template <bool kWhole, class T>
HWY_INLINE void widen_matrix(const T* from, int64_t row_stride, int64_t column_stride, int64_t rows,
                             int64_t columns, SmallMatrix& to) {
  const FloatTag d;
  if (!kHasMasks && (columns < kLanes || (column_stride != 1 && rows < kLanes))) {
    const hn::CappedTag<float, 1> one;
    for (int64_t c = 0; c < columns; ++c, from += column_stride) {
      for (int64_t r = 0; r < rows; ++r)
        to.values[r][c] = hn::GetLane(load(one, from + r * row_stride));
    }
    return;
  }
  for (int64_t next = 0; next < columns; next += kLanes) {
    const int64_t c = start_of_vector<kWhole>(next, columns);
    if (column_stride == 1) {
      HWY_UNROLL(4)
      for (int64_t r = 0; r < rows; ++r) {
        hn::StoreU(load_some<kWhole>(from + r * row_stride + c, columns - c), d, &to.values[r][c]);
      }
      continue;
    }
    for (int64_t top = 0; top < rows; top += kLanes) {
      const int64_t r = start_of_vector<kWhole>(top, rows);
      Floats square[kLanes];
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        const int64_t column = kWhole ? c + i : std::min(c + i, columns - 1);
        square[i] = load_some<kWhole>(from + column * column_stride + r, rows - r);
      });
      transpose(square);
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        hn::StoreU(square[i], d, &to.values[r + i][c]);
      });
    }
  }
}

// Stores up to two rows.
template <bool kWhole, class T>
HWY_INLINE void store_two(const Floats* sums, T* to, int64_t stride, int64_t rows, int64_t columns,
                          [[maybe_unused]] bool has_cvtne2) {
#if FOOTHILL_AVX512_BF16
  if constexpr (kWhole && std::is_same_v<T, BFloat16>) {
    if (has_cvtne2 && !has_subnormal(sums[0].raw, sums[1].raw)) {
      const __m512i both = cvtne2ps2bf16(sums[0].raw, sums[1].raw);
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

// All rows of kVectors vectors of one result, from column `first` on.
template <bool kWhole, int kVectors, class T>
HWY_INLINE void multiply_columns(const SmallMatrix& left, const SmallMatrix& right,
                                 const MatmulShape shape, int64_t first, T* to, int64_t stride,
                                 bool has_cvtne2) {
  constexpr int64_t kRows = kVectors == 1 ? kMostRows : kMostRows / 2;
  const FloatTag d;
  int64_t starts[kVectors];
  unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
    starts[v] = start_of_vector<kWhole>(first + v * kLanes, shape.n);
  });
  for (int64_t top = 0; top < shape.m; top += kRows) {
    Floats sums[kVectors * kRows];
    unrolled<kVectors * kRows>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { sums[i] = hn::Zero(d); });
    const float* in_left = left.values[top];
    for (int64_t k = 0; k < shape.k; ++k, ++in_left) {
      Floats row[kVectors];
      unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        row[v] = hn::LoadU(d, &right.values[k][starts[v]]);
      });
      unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats factor = hn::Set(d, in_left[r * kMaxSmallSide]);
        unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
          sums[v * kRows + r] = hn::MulAdd(factor, row[v], sums[v * kRows + r]);
        });
      });
    }
    unrolled<kVectors * kRows / 2>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      const int64_t row = top + 2 * i % kRows;
      const int64_t column = starts[2 * i / kRows];
      store_two<kWhole>(sums + 2 * i, to + row * stride + column, stride, shape.m - row,
                        shape.n - column, has_cvtne2);
    });
  }
}

template <bool kWhole, class T>
HWY_NOINLINE void multiply_some(const Problem& p, int64_t begin, int64_t end) {
  const MatmulShape shape = p.shape;
  const auto [batch, m, k, n] = shape;
  const InputMatrix a = *p.a.matrix;
  const InputMatrix b = *p.b.matrix;
  const OutputMatrix c = p.epilogue->c;
  const bool has_cvtne2 = has_avx512_bf16();
  SmallMatrix left;
  SmallMatrix right;
  std::fill_n(&left.values[0][0] + m * kMaxSmallSide, (round_up(m, kMostRows) - m) * kMaxSmallSide,
              0.0F);
  for (int64_t i = begin; i < end; ++i) {
    widen_matrix<kWhole>(a.data.as<T>() + i * a.batch_stride, a.row_stride, a.column_stride, m, k,
                         left);
    widen_matrix<kWhole>(b.data.as<T>() + i * b.batch_stride, b.row_stride, b.column_stride, k, n,
                         right);
    for (int64_t first = 0, vectors; first < n; first += vectors * kLanes) {
      vectors = divide_up(n - first, kLanes);
      vectors = std::min<int64_t>(vectors == 4 ? 2 : vectors, kMostVectors);
      with_constant<kMostVectors>(vectors, [&]<int kVectors>() FOOTHILL_INLINE_LAMBDA {
        multiply_columns<kWhole, kVectors>(left, right, shape, first,
                                           c.data.as<T>() + i * c.batch_stride, c.row_stride,
                                           has_cvtne2);
      });
    }
  }
}

}  // namespace

void multiply_small_batch(const Problem& p, int64_t begin, int64_t end) {
  with_element_type(p.a.precision, [&]<class T>(T) {
    if constexpr (kHasMasks) {
      if ((p.shape.m | p.shape.k | p.shape.n) % kLanes != 0)
        return multiply_some<false, T>(p, begin, end);
    }
    multiply_some<true, T>(p, begin, end);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(multiply_small_batch);

void gemm_small(const Problem& problem, const Threads& threads) {
  const auto [batch, m, k, n] = problem.shape;
  threads.split(batch, (1 << 17) / (m * k * round_up(n, kMaxLanes)),
                [&](int64_t begin, int64_t end) {
                  HWY_DYNAMIC_DISPATCH(multiply_small_batch)(problem, begin, end);
                });
}

}  // namespace foothill::kernels
#endif
