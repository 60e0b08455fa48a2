// FRACTAL_Z and FRACTAL_Z_3D. Rows are as short as a kernel, but the pieces of successive samples
// are adjacent, so a vector on the blocked side may span several.
#if defined(FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_
#endif

#include <vector>

#include "kernels/gemm/tile-inl.h"
#include "kernels/layout/odd_rows-inl.h"
#include "kernels/layout/square_rows-inl.h"
#include "kernels/layout/staged_rows-inl.h"
#include "kernels/layout/steps-inl.h"
#include "kernels/layout/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

template <class T, bool kPack>
class FractalMover {
 public:
  FractalMover(const Blocking& blocking, T* plain, T* blocked)
      : b_(blocking),
        plain_(plain),
        blocked_(blocked),
        blocks_(divide_up(b_.channels, kBlock)),
        offsets_(b_.positions) {
    for (int64_t p = 0; p < b_.positions; ++p) {
      offsets_[p] = p / b_.plane * b_.plane_stride + p % b_.plane * b_.position_stride;
    }
  }

  // A task is one block of channels for a group of samples, so the blocked side is a few long
  // streams.
  void run(const Threads& threads) const {
    const int64_t groups = divide_up(b_.padded_batch, kGroup);
    const int64_t group = round_up(divide_up(b_.padded_batch, groups), kBlock);
    const int64_t grain = kGrainBytes / (group * kBlock * b_.positions * int64_t{sizeof(T)});
    threads.split(
        divide_up(b_.padded_batch, group) * blocks_, grain, [&](int64_t task, int64_t end) {
          for (; task < end; ++task) {
            const int64_t n = task / blocks_ * group;
            move({n, task % blocks_}, std::min(n + group, b_.padded_batch), task + 1 < end);
          }
        });
  }

 private:
  // A task leaves the last line of each sample half used, so the next must find it in the cache.
  static constexpr int64_t kGroup = kSkews<T> ? 256 : 512;
  static constexpr int64_t kSamples = kSamplesInStep<T>;

  // One block of channels for kSamples samples from n on.
  struct Step {
    int64_t n;
    int64_t block;
  };

  int64_t plain_offset(Step step) const {
    return (step.n * b_.channels + step.block * kBlock) * b_.positions;
  }
  int64_t blocked_offset(Step step) const { return step.block * b_.block_stride + step.n * kBlock; }

  // The rows of a later step, which lie too far apart for the processor to foresee.
  static HWY_INLINE void prefetch_rows(const T* plain, int64_t sample_stride, int64_t length) {
    for (int64_t i = 0; i < kSamples; ++i) {
      prefetch<kL2>(plain, (2 * kSamples + i) * sample_stride, kBlock * length);
    }
  }

  // Moves the samples up to `end`. `goes_on` says that this thread also has the next task.
  void move(Step step, int64_t end, bool goes_on) const {
    if constexpr (kInVectors<T>) {
      const int64_t channels_left = b_.channels - step.block * kBlock;
      const int64_t steps = (std::min(end, b_.batch) - step.n) / kSamples;
      if (channels_left >= kBlock && steps > 0) {
        move_vectors(plain_ + plain_offset(step), blocked_ + blocked_offset(step), steps,
                     goes_on && channels_left >= 2 * kBlock);
        step.n += steps * kSamples;
      }
    }
    for (; step.n < end; ++step.n) move_edge(step);
  }

  void move_vectors(T* plain, T* pieces, int64_t steps, bool has_next_block) const {
    const int64_t sample_stride = b_.channels * b_.positions;
    // Squares of four lanes waste little of a long row, and they work while memory is awaited.
    const bool avoids_stage = kSkews<T> && sizeof(T) == 4 && b_.positions >= 15 && is_far(b_);
    if (const OddMover move_odd = avoids_stage ? nullptr : odd_mover(b_.positions)) {
      return move_odd(plain, sample_stride, pieces, offsets_.data(), steps, is_far(b_));
    }
    if (b_.positions >= kSide<T> || has_next_block) {
      return squares(sample_stride).move(plain, pieces, steps);
    }
    for (; steps > 0; --steps, plain += kSamples * sample_stride, pieces += kStepElements<T>) {
      prefetch_rows(plain, sample_stride, b_.positions);
      move_through_copy(plain, sample_stride, pieces);
    }
  }

  SquareRows<T, kPack> squares(int64_t sample_stride) const {
    return {b_.positions, sample_stride, offsets_.data(), is_far(b_)};
  }

  using OddMover = void (*)(T*, int64_t, T*, const int64_t*, int64_t, bool);

  // Null unless rows of this length can move as OddRows or StagedRows.
  template <int64_t kLength = 3>
  static OddMover odd_mover([[maybe_unused]] int64_t length) {
    if constexpr (kLength <= kLongestOddRow && (FOOTHILL_ODD_ROWS ? kInVectors<T> : kSkews<T>)) {
      if (length != kLength) return odd_mover<kLength + 2>(length);
#if FOOTHILL_ODD_ROWS
      return move_odd_rows<kLength>;
#else
      return StagedRows<T, kLength, kPack>::move;
#endif
    }
    return nullptr;
  }

#if FOOTHILL_ODD_ROWS
  // Where a step's piece of each position lies.
  struct Pieces {
    T* first;
    const int64_t* offsets;

    HWY_INLINE T* operator()(int64_t position) const {
      T* const piece = first + offsets[position];
      prefetch<kL2>(piece, 4 * kStepElements<T>);
      return piece;
    }
  };

  template <int64_t kLength>
  static void move_odd_rows(T* plain, int64_t sample_stride, T* pieces, const int64_t* offsets,
                            int64_t steps, bool /*far*/) {
    for (; steps > 0; --steps, plain += kSamples * sample_stride, pieces += kStepElements<T>) {
      asm("" : "+r"(plain));  // Or the compiler keeps a pointer for each vector, and spills them.
      prefetch_rows(plain, sample_stride, kLength);
      if constexpr (kPack) {
        OddRows<T, kLength>::to_columns(plain, sample_stride, Pieces{pieces, offsets});
      } else {
        OddRows<T, kLength>::from_columns(plain, sample_stride, Pieces{pieces, offsets});
      }
    }
  }
#endif

  // For short rows that must not be overrun.
  void move_through_copy(T* plain, int64_t sample_stride, T* pieces) const {
    constexpr int64_t kPitch = kBlock * kSide<T>;
    T copy[kSamples * kPitch] = {};
    if (!kPack) squares(kPitch).move(copy, pieces, 1);
    for (int64_t i = 0; i < kSamples; ++i) {
      transfer<kPack>(plain + i * sample_stride, copy + i * kPitch,
                      kBlock * b_.positions * sizeof(T));
    }
    if (kPack) squares(kPitch).move(copy, pieces, 1);
  }

  // A sample in the padding has no channels, and packs as zeros.
  void move_edge(Step step) const {
    const int64_t channels = std::min(kBlock, b_.channels - step.block * kBlock);
    const bool exists = step.n < b_.batch;
    for (int64_t p = 0; p < b_.positions; p += b_.plane) {
      move_singly<kPack, T>({plain_ + (exists ? plain_offset(step) + p : 0),
                             blocked_ + blocked_offset(step) + offsets_[p], exists ? channels : 0,
                             kBlock, b_.plane, b_.positions, b_.position_stride});
    }
  }

  const Blocking& b_;
  T* plain_;
  T* blocked_;
  int64_t blocks_;
  std::vector<int64_t> offsets_;  // Of each position's piece.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
