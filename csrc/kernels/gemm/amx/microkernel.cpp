// The AMX micro-kernel: 32 x 32 of C stays in four tiles, while each step along K multiplies every
// pair of splits that counts. Prefetching or rounding runs between the steps, on the vector units.
#include <algorithm>

#include "kernels/common/cache.h"
#include "kernels/gemm/amx/bf16x3.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/amx/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/amx/amx-inl.h"
#include "kernels/gemm/bf16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

#if FOOTHILL_AMX
namespace {

// Calls between() after each step along K.
template <class Block, class Between>
HWY_INLINE void multiply_block(Block block, const AmxKernelArgs& p, int64_t column,
                               const Between& between) {
  const AmxPanels<const float> a = p.a;
  const AmxPanels<const float> b = p.b.from(column, 0);
  p.accumulate ? block.load(p.c + column, p.ldc) : block.clear();
  const float* const end = a.data + amx_panel_words(p.k, a.splits);
  for (const float *left = a.data, *right = b.data; left != end; left += a.splits * kAmxTileWords) {
    for (int64_t j = 0; j < b.splits; ++j, right += kAmxTileWords) {
      block.template add<amx::Streamed::kColumns>({left, kLanes, a.stride},
                                                  {right, kLanes, b.stride});
      for (int64_t i = 1; i < std::min(a.splits, 3 - j); ++i) {
        block.add({left + i * kAmxTileWords, kLanes, a.stride}, {}, false);
      }
    }
    between();
  }
}

void multiply_to_sums(const AmxKernelArgs p) {
  const int64_t rows_in_step = divide_up(p.m, divide_up(p.k, kAmxK));
  for (int64_t column = 0; column < p.n; column += kAmxNR) {
    amx::with_block<float>(p.m, p.n - column, [&](auto block) FOOTHILL_INLINE_LAMBDA {
      int64_t row = 0;
      multiply_block(block, p, column, [&]() FOOTHILL_INLINE_LAMBDA {
        for (const int64_t end = std::min(row + rows_in_step, p.m); row < end; ++row) {
          prefetch<kL1>(p.c, row * p.ldc + column, kAmxNR);
        }
      });
      block.store(p.c + column, p.ldc);
    });
  }
}

// The vector units round one block while AMX computes the next. Its sums are never
// subnormal, so the hardware can round them to bfloat16.
template <class T>
void multiply_and_round(const AmxKernelArgs p) {
  const FloatTag d;
  HWY_ALIGN float sums[kAmxMR * kAmxNR];
  const int64_t rows_in_step = divide_up(p.m, divide_up(p.k, kAmxK));
  const int64_t stride = p.rounded.row_stride;
  int64_t row = p.m;  // The next to round, of the block at `to`.
  T* to = nullptr;
  const auto round_rows = [&](int64_t count) FOOTHILL_INLINE_LAMBDA {
    for (const int64_t end = std::min(row + count, p.m); row < end; ++row) {
      const Floats low = hn::Load(d, sums + row * kAmxNR);
      const Floats high = hn::Load(d, sums + row * kAmxNR + kLanes);
      prefetch<kL1>(to, row * stride + 2 * kAmxNR - 1);
      if constexpr (std::is_same_v<T, BFloat16>) {
        _mm512_storeu_si512(to + row * stride, cvtne2ps2bf16(low.raw, high.raw));
      } else {
        store(low, d, to + row * stride);
        store(high, d, to + row * stride + kLanes);
      }
    }
  };
  for (int64_t i = 0; i < p.m; ++i) prefetch<kL1>(p.rounded.data.as<T>(), i * stride);
  for (int64_t column = 0; column < p.n; column += kAmxNR) {
    amx::with_block<float>(p.m, p.n - column, [&](auto block) FOOTHILL_INLINE_LAMBDA {
      multiply_block(block, p, column, [&]() FOOTHILL_INLINE_LAMBDA { round_rows(rows_in_step); });
      block.store(sums, kAmxNR);
    });
    row = 0;
    to = p.rounded.data.as<T>() + column;
  }
  if (p.n % kAmxNR == 0) return round_rows(p.m);
  for (; row < p.m; ++row) store(hn::Load(d, sums + row * kAmxNR), d, to + row * stride);
}

}  // namespace

void any_amx_microkernel(const AmxKernelArgs& p) {
  if (!p.rounded.data) return multiply_to_sums(p);
  p.rounded.data.precision == Precision::kFloat16 ? multiply_and_round<Float16>(p)
                                                  : multiply_and_round<BFloat16>(p);
}

#else

void any_amx_microkernel(const AmxKernelArgs& /*product*/) {
  HWY_ABORT("this instruction set has no AMX");
}

#endif

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(any_amx_microkernel);

void run_amx_microkernel(const AmxKernelArgs& product) {
  HWY_DYNAMIC_DISPATCH(any_amx_microkernel)(product);
}

}  // namespace foothill::kernels
#endif
