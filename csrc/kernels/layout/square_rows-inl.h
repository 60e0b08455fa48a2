// Moves a fractal format's rows of any length, as squares.
//
// The positions' streams share a set of the cache. So one square's positions go through a tile of
// samples before the next square's do, and the tile's rows wait in the cache meanwhile.
#if defined(FOOTHILL_KERNELS_BLOCKING_SQUARE_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_SQUARE_ROWS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_SQUARE_ROWS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_SQUARE_ROWS_INL_H_
#endif

#include "kernels/layout/squares-inl.h"
#include "kernels/layout/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

template <class T, bool kPack>
struct SquareRows {
  int64_t length;
  int64_t sample_stride;
  const int64_t* offsets;  // Of each position's stream.
  bool far;

  // A row shorter than a square is overrun. That is harmless as far as the next block of
  // channels, if this thread is yet to write that.
  void move(T* plain, T* pieces, int64_t steps) const {
    // Samples that lie whole pages apart share their sets too.
    const int64_t tile = sample_stride * sizeof(T) % 4096 == 0 ? 4 : 6;
    for (int64_t done = 0; done < steps; done += tile) {
      move_tile(*this, plain + done * kSamples * sample_stride, pieces + done * kStepElements<T>,
                std::min(tile, steps - done));
    }
  }

 private:
  static constexpr int64_t kSamples = kSamplesInStep<T>;

  // Each square fetches as much of the next tile's rows as it moves.
  static HWY_NOINLINE void move_tile(const SquareRows s, T* plain, T* pieces, int64_t steps) {
    const int64_t count = std::min(s.length, kSide<T>);
    const int64_t last = s.length - count;
    const BlockOffsets blocks = block_offsets<T>(s.sample_stride, s.length);
    for (int64_t next = 0; next < s.length; next += kSide<T>) {
      const int64_t p = std::min(next, last);
      const int64_t rows_ahead = steps * kSamples * s.sample_stride + p * (kBlock - 1);
      const int64_t* const next_offsets = s.offsets + (p == last ? 0 : std::min(p + count, last));
      const int64_t pieces_ahead = p == last ? steps * kStepElements<T> : 0;
      T* rows = plain + p;
      T* piece = pieces;
      for (int64_t step = 0; step < steps; ++step) {
        asm("" : "+r"(rows), "+r"(piece));  // Or the compiler spills a pointer for each row.
        for (int64_t n = 0; n < kSamples; ++n) {
          prefetch<kL2>(rows, rows_ahead + n * s.sample_stride, kBlock * kSide<T>);
        }
        if (s.far) {
#pragma GCC unroll 16
          for (int64_t i = 0; i < kSide<T>; ++i) {
            if (i == count) break;
            prefetch<kL2>(piece, pieces_ahead + next_offsets[i]);
          }
        }
        move_step(rows, s.length, blocks, piece, s.offsets + p, count);
        rows += kSamples * s.sample_stride;
        piece += kStepElements<T>;
      }
    }
  }

  static HWY_INLINE void move_step(T* plain, int64_t length, BlockOffsets blocks, T* pieces,
                                   const int64_t* offsets, int64_t count) {
    const hn::CappedTag<T, kWidth<T>> d;
#pragma GCC unroll 2
    for (int64_t c = 0; c < kBlock; c += kWidth<T>) {
      const auto whole = [=](int64_t position) { return pieces + c + offsets[position]; };
      const Rows<T> rows{plain + c * length, length};
      if constexpr (kPack) {
        gather_transposed(d, whole, rows, blocks, count);
      } else {
        scatter_transposed(d, whole, rows, blocks, count);
      }
    }
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
