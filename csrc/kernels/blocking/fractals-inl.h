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
        offsets_(b_.positions) {
    for (int64_t p = 0; p < b_.positions; ++p) {
      offsets_[p] = p / b_.plane * b_.plane_stride + p % b_.plane * b_.position_stride;
    }
  }

  // A task is one block of channels for a group of samples.
  void run(const Threads& threads) const {
    const auto start_of = [&](int64_t task) {
      return Step{std::min(task / blocks_ * kGroup, b_.padded_batch), task % blocks_};
    };
    threads.split(divide_up(b_.padded_batch, kGroup) * blocks_,
                  kGrainBytes / (kGroup * kBlock * b_.positions * int64_t{sizeof(T)}),
                  [&](int64_t begin, int64_t end) { move(start_of(begin), start_of(end)); });
  }

 private:
  static constexpr int64_t kGroup = 32;
  static constexpr int64_t kStepsAhead = 4;
  static constexpr int64_t kSamples = std::max<int64_t>(kWidth<T> / kBlock, 1);

  // One block of channels for kSamples samples from n on.
  struct Step {
    int64_t n;
    int64_t block;
  };

  // Where a step's piece of each position lies.
  struct Pieces {
    T* first;
    const int64_t* offsets;
    int64_t ahead;  // To those of a later step.

    HWY_INLINE T* operator()(int64_t position) const {
      prefetch<Cache::kSecond>(first + offsets[position], ahead);
      return first + offsets[position];
    }
  };

  int64_t plain_offset(Step step) const {
    return (step.n * b_.channels + step.block * kBlock) * b_.positions;
  }
  int64_t blocked_offset(Step step) const { return step.block * b_.block_stride + step.n * kBlock; }

  Step after(Step step) const {
    const int64_t n = step.n + kSamples;
    if (n % kGroup != 0 && n < b_.padded_batch) return {n, step.block};
    return step.block + 1 == blocks_ ? Step{n, 0} : Step{step.n / kGroup * kGroup, step.block + 1};
  }

  void move(Step step, const Step stop) const {
    const int64_t sample_stride = b_.channels * b_.positions;
    const OddMover move_odd = odd_mover(b_.positions);
    Step later = step;
    for (int64_t i = 0; i < kStepsAhead; ++i) later = after(later);
    for (; step.n != stop.n || step.block != stop.block; step = after(step), later = after(later)) {
      const int64_t channels_left = b_.channels - step.block * kBlock;
      if (!kInVectors<T> || channels_left < kBlock || step.n + kSamples > b_.batch) {
        move_edge(step);
      } else if constexpr (kInVectors<T>) {
        for (int64_t i = 0; i < kSamples; ++i) {
          prefetch<Cache::kSecond>(plain_, plain_offset(later) + i * sample_stride,
                                   kBlock * b_.positions);
        }
        T* const plain = plain_ + plain_offset(step);
        T* const pieces = blocked_ + blocked_offset(step);
        const int64_t ahead = blocked_offset(later) - blocked_offset(step);
        const bool has_next_block =
            channels_left >= 2 * kBlock && (step.n < stop.n || step.block + 1 < stop.block);
        if (move_odd != nullptr) {
          move_odd(plain, sample_stride, pieces, offsets_.data(), ahead);
        } else if (b_.positions >= kSide<T> || has_next_block) {
          move_squares(plain, sample_stride, pieces, ahead);
        } else {
          move_through_copy(plain, sample_stride, pieces, ahead);
        }
      }
    }
  }

  using OddMover = void (*)(T*, int64_t, T*, const int64_t*, int64_t);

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
  static void move_odd_rows(T* plain, int64_t sample_stride, T* pieces, const int64_t* offsets,
                            int64_t ahead) {
    if constexpr (kPack) {
      OddRows<T, kLength>::to_columns(plain, sample_stride, Pieces{pieces, offsets, ahead});
    } else {
      OddRows<T, kLength>::from_columns(plain, sample_stride, Pieces{pieces, offsets, ahead});
    }
  }
#endif

  // A row shorter than a square is overrun. That is harmless as far as the next block of
  // channels, if this thread is yet to write that.
  HWY_NOINLINE void move_squares(T* plain, int64_t sample_stride, T* pieces, int64_t ahead) const {
    const hn::CappedTag<T, kWidth<T>> d;
    const int64_t row = b_.positions;
    const int64_t count = std::min(row, kSide<T>);
    const auto offset_of = [=](int64_t square) {
      return square * kSide<T> / kBlock * sample_stride + square * kSide<T> % kBlock * row;
    };
    for (int64_t next = 0; next < row; next += kSide<T>) {
      const int64_t p = std::min(next, row - count);
      for (int64_t c = 0; c < kBlock; c += kWidth<T>) {
        const Pieces whole{pieces + c, offsets_.data() + p, ahead};
        const Rows<T> rows{plain + c * row + p, row};
        if constexpr (kPack) {
          gather_transposed(d, whole, rows, {offset_of(1), offset_of(2)}, count);
        } else {
          scatter_transposed(d, whole, rows, {offset_of(1), offset_of(2)}, count);
        }
      }
    }
  }

  // For short rows that must not be overrun.
  void move_through_copy(T* plain, int64_t sample_stride, T* pieces, int64_t ahead) const {
    constexpr int64_t kPitch = kBlock * kSide<T>;
    T copy[kSamples * kPitch] = {};
    if (!kPack) move_squares(copy, kPitch, pieces, ahead);
    for (int64_t i = 0; i < kSamples; ++i) {
      transfer<kPack>(plain + i * sample_stride, copy + i * kPitch,
                      kBlock * b_.positions * sizeof(T));
    }
    if (kPack) move_squares(copy, kPitch, pieces, ahead);
  }

  // A sample in the padding has no channels, and packs as zeros.
  void move_edge(Step step) const {
    const int64_t channels = std::min(kBlock, b_.channels - step.block * kBlock);
    for (const int64_t end = step.n + kSamples; step.n < end; ++step.n) {
      const bool exists = step.n < b_.batch;
      for (int64_t p = 0; p < b_.positions; p += b_.plane) {
        move_singly<kPack, T>({plain_ + (exists ? plain_offset(step) + p : 0),
                               blocked_ + blocked_offset(step) + offsets_[p], exists ? channels : 0,
                               kBlock, b_.plane, b_.positions, b_.position_stride});
      }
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
