// Small bfloat16 products by the dot product of pairs. A whole row or column is one vector.
#if defined(FOOTHILL_KERNELS_MATMUL_SMALL_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_MATMUL_SMALL_PAIRS_INL_H_
#undef FOOTHILL_KERNELS_MATMUL_SMALL_PAIRS_INL_H_
#else
#define FOOTHILL_KERNELS_MATMUL_SMALL_PAIRS_INL_H_
#endif

#include <algorithm>

#include "kernels/gemm/bf16-inl.h"
#include "kernels/gemm/plan.h"

#if FOOTHILL_AVX512_BF16
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

static_assert(kMaxSmallSide == 2 * kLanes);

// One operand, as pairs along the depth. "Outer" is the left's rows or the right's columns. The
// words are [outer][depth / 2] if kDepthLast, and [depth / 2][outer] otherwise.
template <bool kDepthLast>
class SmallPairs {
 public:
  HWY_INLINE const float* at(int64_t outer, int64_t word) const {
    return words_ + (kDepthLast ? outer * kLanes + word : word * kMaxSmallSide + outer);
  }

  // These return the smallest magnitude. `stride` is the one that is not 1.
  HWY_INLINE float read_along_depth(const uint16_t* from, int64_t stride, int64_t outer,
                                    int64_t depth) {
    const auto in_line = hn::FirstN(HalvesTag(), depth);
    SmallestMagnitude smallest;
    const auto line = [&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      const Halves pairs = hn::MaskedLoad(in_line, HalvesTag(), from + i * stride);
      smallest.include(pairs);
      return hn::BitCast(FloatTag(), pairs);
    };
    if constexpr (kDepthLast) {
      for (int64_t i = 0; i < outer; ++i) hn::Store(line(i), FloatTag(), words_ + i * kLanes);
    } else {
      for (int64_t first = 0; first < outer; first += kLanes) {
        Floats square[kLanes];
        unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
          square[i] = line(std::min(first + i, outer - 1));
        });
        transpose(square);
        unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
          hn::Store(square[i], FloatTag(), words_ + i * kMaxSmallSide + first);
        });
      }
    }
    return smallest.value();
  }

  HWY_INLINE float read_across_depth(const uint16_t* from, int64_t stride, int64_t outer,
                                     int64_t depth)
    requires(!kDepthLast)
  {
    const HalvesTag d;
    const auto in_line = hn::FirstN(d, outer);
    // Lane i takes element i / 2 of the first line, or of the second if i is odd.
    const Halves lanes = hn::Iota(d, 0);
    const Halves low =
        hn::Or(hn::ShiftRight<1>(lanes), hn::ShiftLeft<5>(hn::And(lanes, hn::Set(d, 1))));
    const Halves high = hn::Add(low, hn::Set(d, kLanes));
    SmallestMagnitude smallest;
    for (int64_t k = 0; k < depth; k += 2) {
      const Halves even = hn::MaskedLoad(in_line, d, from + k * stride);
      const Halves odd =
          k + 1 < depth ? hn::MaskedLoad(in_line, d, from + (k + 1) * stride) : hn::Zero(d);
      smallest.include(even);
      smallest.include(odd);
      float* const to = words_ + k / 2 * kMaxSmallSide;
      _mm512_store_si512(to, _mm512_permutex2var_epi16(even.raw, low.raw, odd.raw));
      _mm512_store_si512(to + kLanes, _mm512_permutex2var_epi16(even.raw, high.raw, odd.raw));
    }
    return smallest.value();
  }

 private:
  // Tiles also multiply rows beyond the last, and drop the results.
  HWY_ALIGN float words_[kMaxSmallSide * kLanes] = {};
};

template <int kVectors, class Left>
HWY_INLINE void multiply_small_pairs(const Left& left, const SmallPairs<false>& right,
                                     const MatmulShape shape, uint16_t* to, int64_t stride) {
  constexpr int64_t kRows = 8 / kVectors;  // Enough sums to hide their latency.
  const FloatTag d;
  const auto in_row = hn::FirstN(HalvesTag(), shape.n);
  for (int64_t top = 0; top < shape.m; top += kRows) {
    Floats sums[kRows * kVectors];
    unrolled<kRows * kVectors>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { sums[i] = hn::Zero(d); });
    for (int64_t word = 0; 2 * word < shape.k; ++word) {
      Floats row[kVectors];
      unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        row[v] = hn::Load(d, right.at(v * kLanes, word));
      });
      const float* const factors = left.at(top, word);
      unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats factor = hn::Set(d, factors[left.at(r, 0) - left.at(0, 0)]);
        unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
          sums[r * kVectors + v] = dpbf16ps(factor, row[v], sums[r * kVectors + v]);
        });
      });
    }
    unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
      if (top + r >= shape.m) return;
      const Floats* const row = sums + r * kVectors;
      hn::BlendedStore(Halves{cvtne2ps2bf16(row[0].raw, row[kVectors - 1].raw)}, in_row,
                       HalvesTag(), to + (top + r) * stride);
    });
  }
}

// Returns the first product that pair_arithmetic() rules out, or `end`.
template <bool kLeftByRows>
HWY_NOINLINE int64_t multiply_some_pairs(const Problem& p, int64_t begin, int64_t end) {
  const MatmulShape shape = p.shape;
  const auto [batch, rows, depth, columns] = shape;
  const InputMatrix a = *p.a.matrix;
  const InputMatrix b = *p.b.matrix;
  const OutputMatrix c = p.epilogue->c;
  SmallPairs<kLeftByRows> left;
  SmallPairs<false> right;
  for (int64_t n = begin; n < end; ++n) {
    const uint16_t* const in_a = a.data.as<uint16_t>() + n * a.batch_stride;
    const uint16_t* const in_b = b.data.as<uint16_t>() + n * b.batch_stride;
    float smallest_a;
    if constexpr (kLeftByRows) {
      smallest_a = left.read_along_depth(in_a, a.row_stride, rows, depth);
    } else {
      smallest_a = left.read_across_depth(in_a, a.column_stride, rows, depth);
    }
    const float smallest_b = b.column_stride == 1
                                 ? right.read_across_depth(in_b, b.row_stride, columns, depth)
                                 : right.read_along_depth(in_b, b.column_stride, columns, depth);
    if (pair_arithmetic(smallest_a, smallest_b) != Arithmetic::kDpbf16) return n;
    with_constant<2>(divide_up(columns, kLanes), [&]<int kVectors>() FOOTHILL_INLINE_LAMBDA {
      multiply_small_pairs<kVectors>(left, right, shape, c.data.as<uint16_t>() + n * c.batch_stride,
                                     c.row_stride);
    });
  }
  return end;
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
