#include "kernels/gemm/terms.h"

#include <algorithm>

#include "kernels/common/cache.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/terms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/amx/amx-inl.h"
#include "kernels/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

#if FOOTHILL_AMX
namespace {

// Calls between() after each step of depth.
template <class Block, class Between>
HWY_INLINE void multiply_block(Block block, const TermProduct& p, int64_t column,
                               const Between& between) {
  const Bands<const float> a = p.a;
  const Bands<const float> b = p.b.from(column, 0);
  p.accumulate ? block.load(p.sums + column, p.sums_stride) : block.clear();
  const float* const end = a.data + term_band_words(p.depth, a.terms);
  for (const float *left = a.data, *right = b.data; left != end; left += a.terms * kSquareWords) {
    for (int64_t j = 0; j < b.terms; ++j, right += kSquareWords) {
      block.template add<amx::Streamed::kColumns>({left, kLanes, a.stride},
                                                  {right, kLanes, b.stride});
      for (int64_t i = 1; i < std::min(a.terms, 3 - j); ++i) {
        block.add({left + i * kSquareWords, kLanes, a.stride}, {}, false);
      }
    }
    between();
  }
}

void multiply_to_sums(const TermProduct p) {
  const int64_t rows_in_step = divide_up(p.rows, divide_up(p.depth, kSquareDepth));
  for (int64_t column = 0; column < p.columns; column += kTermBlockSide) {
    amx::with_block<float>(p.rows, p.columns - column, [&](auto block) FOOTHILL_INLINE_LAMBDA {
      int64_t row = 0;
      multiply_block(block, p, column, [&]() FOOTHILL_INLINE_LAMBDA {
        for (const int64_t end = std::min(row + rows_in_step, p.rows); row < end; ++row) {
          prefetch<kL1>(p.sums, row * p.sums_stride + column, kTermBlockSide);
        }
      });
      block.store(p.sums + column, p.sums_stride);
    });
  }
}

// The vector units round one block while the matrix unit makes the next. Its sums are never
// subnormal, so the hardware can round them to bfloat16.
template <class T>
void multiply_and_round(const TermProduct p) {
  const FloatTag d;
  HWY_ALIGN float sums[kTermBlockSide * kTermBlockSide];
  const int64_t rows_in_step = divide_up(p.rows, divide_up(p.depth, kSquareDepth));
  const int64_t stride = p.rounded.row_stride;
  int64_t row = p.rows;  // The next to round, of the block at `to`.
  T* to = nullptr;
  const auto round_rows = [&](int64_t count) FOOTHILL_INLINE_LAMBDA {
    for (const int64_t end = std::min(row + count, p.rows); row < end; ++row) {
      const Floats low = hn::Load(d, sums + row * kTermBlockSide);
      const Floats high = hn::Load(d, sums + row * kTermBlockSide + kLanes);
      prefetch<kL1>(to, row * stride + 2 * kTermBlockSide - 1);
      if constexpr (std::is_same_v<T, BFloat16>) {
        _mm512_storeu_si512(to + row * stride, round_two_vectors(low.raw, high.raw));
      } else {
        store(low, d, to + row * stride);
        store(high, d, to + row * stride + kLanes);
      }
    }
  };
  for (int64_t i = 0; i < p.rows; ++i) prefetch<kL1>(p.rounded.data.as<T>(), i * stride);
  for (int64_t column = 0; column < p.columns; column += kTermBlockSide) {
    amx::with_block<float>(p.rows, p.columns - column, [&](auto block) FOOTHILL_INLINE_LAMBDA {
      multiply_block(block, p, column, [&]() FOOTHILL_INLINE_LAMBDA { round_rows(rows_in_step); });
      block.store(sums, kTermBlockSide);
    });
    row = 0;
    to = p.rounded.data.as<T>() + column;
  }
  if (p.columns % kTermBlockSide == 0) return round_rows(p.rows);
  for (; row < p.rows; ++row) store(hn::Load(d, sums + row * kTermBlockSide), d, to + row * stride);
}

}  // namespace

void multiply_any_terms(const TermProduct& p) {
  if (!p.rounded.data) return multiply_to_sums(p);
  p.rounded.data.precision == Precision::kFloat16 ? multiply_and_round<Float16>(p)
                                                  : multiply_and_round<BFloat16>(p);
}

#else

void multiply_any_terms(const TermProduct& /*product*/) {
  HWY_ABORT("this instruction set has no matrix unit");
}

#endif

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(multiply_any_terms);

void multiply_terms(const TermProduct& product) {
  HWY_DYNAMIC_DISPATCH(multiply_any_terms)(product);
}

}  // namespace foothill::kernels
#endif
