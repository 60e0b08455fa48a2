// Moves a fractal format's odd rows through a stage, as SkewedRows.
//
// The positions' streams share a set of the cache, which would lose a line between the vectors that
// fill it. So they pass through the stage in runs. Fetching those ahead crowds the stage out of
// the cache, and pays only for a few streams that come from memory.
#if defined(FOOTHILL_KERNELS_BLOCKING_STAGED_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_STAGED_ROWS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_STAGED_ROWS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_STAGED_ROWS_INL_H_
#endif

#include "kernels/layout/skewed_rows-inl.h"
#include "kernels/layout/squares-inl.h"
#include "kernels/layout/steps-inl.h"
#include "kernels/layout/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

template <class T, int64_t kLength, bool kPack>
class StagedRows {
 public:
  // Position p's stream starts at pieces + offsets[p].
  static void move(T* plain, int64_t sample_stride, T* pieces, const int64_t* offsets,
                   int64_t steps, bool far) {
    const BlockOffsets blocks = block_offsets<T>(sample_stride, kLength);
    alignas(kCacheLine) T stage[kLength * kPitch];
    for (int64_t left = steps * kStepElements<T>; left > 0; left -= kRunSize, pieces += kRunSize) {
      const int64_t count = std::min(left, kRunSize);
      if (!kPack) transfer_runs(stage, pieces, offsets, count);
#pragma GCC unroll 1
      for (int64_t i = 0; i < count; i += kStepElements<T>, plain += kSamples * sample_stride) {
        if (kFewStreams && far) prefetch_runs(pieces + (kPack ? 0 : kRunSize), offsets, i);
        for (int64_t n = kSamplesAhead; n < kSamplesAhead + kSamples; ++n) {
          // The rows may start as late as a line's last block.
          prefetch<kL2>(plain, n * sample_stride, kBlock * kLength + 3 * kSide<T>);
        }
#pragma GCC unroll 1
        for (int64_t c = 0; c < kBlock; c += kWidth<T>) {
          Skewed::template move<kPitch>(plain + c * kLength, blocks, stage + i + c);
        }
      }
      if (kPack) transfer_runs(stage, pieces, offsets, count);
    }
  }

 private:
  using Skewed = SkewedRows<T, kLength, kPack>;

  static constexpr int64_t kSamples = kSamplesInStep<T>;
  static constexpr bool kFewStreams = kLength < 16;
  static constexpr int64_t kSamplesAhead = kFewStreams ? 8 : 4;
  // A few streams of wide elements come from memory faster in shorter runs.
  static constexpr int64_t kRunSize = (kFewStreams && sizeof(T) > 1 ? kRun / 2 : kRun) / sizeof(T);
  static constexpr int64_t kPitch = kRunSize + kCacheLine / sizeof(T);  // Spreads over the sets.

  // The step at `done` fetches its share of the runs.
  static HWY_INLINE void prefetch_runs(const T* pieces, const int64_t* offsets, int64_t done) {
    for (int64_t p = done * kLength / kRunSize; p < (done + kStepElements<T>)*kLength / kRunSize;
         ++p) {
      prefetch<kL2>(pieces, offsets[p], kRunSize);
    }
  }

  static HWY_NOINLINE void transfer_runs(T* stage, T* pieces, const int64_t* offsets,
                                         int64_t count) {
#pragma GCC unroll 1
    for (int64_t p = 0; p < kLength; ++p, stage += kPitch) {
      const T* const from = kPack ? stage : pieces + offsets[p];
      T* const to = kPack ? pieces + offsets[p] : stage;
      count == kRunSize ? Skewed::sort(p, from, to, kRunSize) : Skewed::sort(p, from, to, count);
    }
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
