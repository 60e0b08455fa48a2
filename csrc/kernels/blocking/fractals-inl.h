// FRACTAL_Z and FRACTAL_Z_3D. Rows are as short as a kernel, but the pieces of successive samples
// are adjacent, so a vector on the blocked side may span several.
#if defined(FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_FRACTALS_INL_H_
#endif

#include <vector>

#include "kernels/blocking/odd_rows-inl.h"
#include "kernels/blocking/squares-inl.h"
#include "kernels/blocking/strip-inl.h"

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
        odd_mover_(odd_mover(b_.positions)),
        offsets_(b_.positions) {
    for (int64_t p = 0; p < b_.positions; ++p) {
      offsets_[p] = p / b_.plane * b_.plane_stride + p % b_.plane * b_.position_stride;
    }
  }

  // A task is one block of channels for a group of samples. Blocks come in turn, so each sample is
  // one stream on the plain side.
  void run(const Threads& threads) const {
    const int64_t grain = kGrainBytes / (kRun * b_.positions);
    const int64_t tasks = divide_up(b_.padded_batch, kGroup) * blocks_;
    threads.split(tasks, grain, [&](int64_t task, int64_t end) {
      Step step{task / blocks_ * kGroup, task % blocks_};
      for (; task < end; ++task) {
        const Step next =
            step.block + 1 < blocks_ ? Step{step.n, step.block + 1} : Step{step.n + kGroup, 0};
        move(step, next, task + 1 < end);
        step = next;
      }
    });
  }

 private:
  static constexpr int64_t kGroup = std::max<int64_t>(kRun / kBlock / sizeof(T), 1);
  static constexpr int64_t kSamples = std::max<int64_t>(kWidth<T> / kBlock, 1);
  static constexpr int64_t kStaged = 32;  // Positions.
  static constexpr int64_t kPitch = kGroup * kBlock;

  // One block of channels for the samples from n on.
  struct Step {
    int64_t n;
    int64_t block;
  };

  int64_t plain_offset(Step step) const {
    return (step.n * b_.channels + step.block * kBlock) * b_.positions;
  }
  int64_t blocked_offset(Step step) const { return step.block * b_.block_stride + step.n * kBlock; }

  // `goes_on` says that this thread also has the next task.
  void move(Step step, Step next, bool goes_on) const {
    const int64_t end = std::min(step.n + kGroup, b_.padded_batch);
    if constexpr (kInVectors<T>) {
      const int64_t channels_left = b_.channels - step.block * kBlock;
      const int64_t steps = (std::min(end, b_.batch) - step.n) / kSamples;
      if (channels_left >= kBlock && steps > 0) {
        move_vectors(step, next, steps, goes_on && channels_left >= 2 * kBlock);
        step.n += steps * kSamples;
      }
    }
    for (; step.n < end; ++step.n) move_edge(step);
  }

  // The positions' pieces usually lie a power of two apart, where they would all compete for one
  // set of the cache. So they are transposed in a stage, and come or go as runs.
  HWY_INLINE void move_vectors(Step step, Step next, int64_t steps, bool has_next_block) const {
    alignas(kCacheLine) T stage[kStaged * kPitch];
    T* const plain = plain_ + plain_offset(step);
    // A line that the next rows share with these needs no fetching.
    const int64_t ahead =
        plain_offset(next) - plain_offset(step) + (kCacheLine - 1) / int64_t{sizeof(T)};
    const int64_t count = std::min(b_.positions, kStaged);
    for (int64_t done = 0; done < b_.positions; done += count) {
      const int64_t first = std::min(done, b_.positions - count);
      if (!kPack) move_runs(stage, step, next, first, count, steps);
      if (odd_mover_ != nullptr) {
        odd_mover_(plain, b_.channels * b_.positions, stage, steps, ahead);
      } else {
        move_squares(plain + first, stage, count, steps, ahead, has_next_block);
      }
      if (kPack) move_runs(stage, step, next, first, count, steps);
    }
  }

  HWY_INLINE void move_runs(T* stage, Step step, Step next, int64_t first, int64_t count,
                            int64_t steps) const {
    T* const pieces = blocked_ + blocked_offset(step);
    const int64_t* const offsets = offsets_.data() + first;
    const bool far = is_far(b_);
    const int64_t to_next = blocked_offset(next) - blocked_offset(step);
    for (int64_t p = 0; p < count; ++p, stage += kPitch) {
      if (far) prefetch<kL1>(pieces, to_next + offsets[p], kPitch);
      if (HWY_LIKELY(steps * kSamples == kGroup)) {
        transfer_run<kPack>(stage, pieces + offsets[p]);
      } else {
        transfer<kPack>(stage, pieces + offsets[p], steps * kSamples * kBlock * sizeof(T));
      }
    }
  }

  static HWY_INLINE void prefetch_rows(const T* plain, int64_t ahead, int64_t sample_stride,
                                       int64_t length) {
    for (int64_t i = 0; i < kSamples; ++i)
      prefetch<kL1>(plain, ahead + i * sample_stride, kBlock * length);
  }

  using OddMover = void (*)(T*, int64_t, T*, int64_t, int64_t);

  // Null unless rows of this length can move as OddRows.
  template <int64_t kLength = 3>
  static OddMover odd_mover([[maybe_unused]] int64_t length) {
#if FOOTHILL_ODD_ROWS
    if constexpr (kInVectors<T> && kLength <= kLongestOddRow) {
      return length == kLength ? move_odd_rows<kLength> : odd_mover<kLength + 2>(length);
    }
#endif
    return nullptr;
  }

#if FOOTHILL_ODD_ROWS
  template <int64_t kLength>
  static void move_odd_rows(T* plain, int64_t sample_stride, T* stage, int64_t steps,
                            int64_t ahead) {
    for (; steps > 0; --steps, plain += kSamples * sample_stride, stage += kSamples * kBlock) {
      asm("" : "+r"(plain));  // Or the compiler keeps a pointer for each vector, and spills them.
      prefetch_rows(plain, ahead, sample_stride, kLength);
      const auto column = [stage](int64_t p) { return stage + p * kPitch; };
      if constexpr (kPack) {
        OddRows<T, kLength>::to_columns(plain, sample_stride, column);
      } else {
        OddRows<T, kLength>::from_columns(plain, sample_stride, column);
      }
    }
  }
#endif

  // A row shorter than a square is overrun. That is harmless as far as the next block of
  // channels, if this thread is yet to write that. If not, the rows go through a copy.
  HWY_NOINLINE void move_squares(T* plain, T* stage, int64_t count, int64_t steps, int64_t ahead,
                                 bool has_next_block) const {
    constexpr int64_t kCopied = kBlock * kSide<T>;
    const int64_t sample_stride = b_.channels * b_.positions;
    for (; steps > 0; --steps, plain += kSamples * sample_stride, stage += kSamples * kBlock) {
      if (count == b_.positions) prefetch_rows(plain, ahead, sample_stride, count);
      if (count >= kSide<T> || has_next_block) {
        move_step(plain, sample_stride, stage, count);
        continue;
      }
      T copy[kSamples * kCopied] = {};
      if (!kPack) move_step(copy, kCopied, stage, count);
      for (int64_t i = 0; i < kSamples; ++i) {
        transfer<kPack>(plain + i * sample_stride, copy + i * kCopied, kBlock * count * sizeof(T));
      }
      if (kPack) move_step(copy, kCopied, stage, count);
    }
  }

  HWY_NOINLINE void move_step(T* plain, int64_t sample_stride, T* stage, int64_t positions) const {
    const hn::CappedTag<T, kWidth<T>> d;
    const int64_t row = b_.positions;
    const int64_t count = std::min(positions, kSide<T>);
    const auto offset_of = [=](int64_t square) {
      return square * kSide<T> / kBlock * sample_stride + square * kSide<T> % kBlock * row;
    };
    for (int64_t next = 0; next < positions; next += kSide<T>) {
      const int64_t p = std::min(next, positions - count);
      for (int64_t c = 0; c < kBlock; c += kWidth<T>) {
        const auto whole = [=](int64_t i) { return stage + (p + i) * kPitch + c; };
        const Rows<T> rows{plain + c * row + p, row};
        if constexpr (kPack) {
          gather_transposed(d, whole, rows, {offset_of(1), offset_of(2)}, count);
        } else {
          scatter_transposed(d, whole, rows, {offset_of(1), offset_of(2)}, count);
        }
      }
    }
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
  OddMover odd_mover_;
  std::vector<int64_t> offsets_;  // Of each position's piece.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
