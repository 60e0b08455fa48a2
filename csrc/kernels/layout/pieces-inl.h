// FRACTAL_NZ. Channels are last on both sides, so this transposes a matrix of whole pieces.
#if defined(FOOTHILL_KERNELS_BLOCKING_PIECES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_PIECES_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_PIECES_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_PIECES_INL_H_
#endif

#include "kernels/common/shared_work.h"
#include "kernels/gemm/tile-inl.h"
#include "kernels/layout/squares-inl.h"
#include "kernels/layout/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// A sweep reads 16 streams side by side, and writes a piece of each as one run. When packing the
// streams are rows, and when unpacking they are panels. All sizes here are in bytes.
class PieceMover {
 public:
  PieceMover(const Blocking& b, char* plain, char* blocked)
      : b_(b),
        plain_(plain),
        blocked_(blocked),
        piece_(b.block * b.element_size),
        row_(b.channels * b.element_size),
        panel_(b.block_stride * b.element_size),
        whole_panels_(row_ / piece_) {}

  void pack(const Threads& threads) const {
    for_each_band(kStreams, threads, [&](char* band, char* pieces, int64_t rows) HWY_ATTR {
      for (int64_t i = rows < kStreams ? 0 : whole_panels_; i * piece_ < row_; ++i) {
        std::memset(pieces + i * panel_, 0, kStreams * piece_);
      }
      sweep({band, row_}, {pieces, panel_}, rows, whole_panels_);
      move_row_ends<true>(band, pieces, rows);
    });
  }

  void unpack(const Threads& threads) const {
    for_each_band(kUnpackedRows, threads, [&](char* band, char* pieces, int64_t rows) HWY_ATTR {
      for (int64_t i = 0; i < whole_panels_; i += kStreams) {
        sweep({pieces + i * panel_, panel_}, {band + i * piece_, row_},
              std::min(kStreams, whole_panels_ - i), rows);
      }
      move_row_ends<false>(band, pieces, rows);
    });
  }

 private:
  static constexpr int64_t kStreams = 16;
  static constexpr int64_t kUnpackedRows = 64;
  static constexpr int64_t kAhead = 4 * kCacheLine;

  template <class Body>
  void for_each_band(int64_t height, const Threads& threads, const Body& body) const {
    const int64_t bands = divide_up(b_.positions, height);
    const auto move = [&](int64_t task, int64_t end) HWY_ATTR {
      for (; task < end; ++task) {
        const int64_t n = task / bands;
        const int64_t p = task % bands * height;
        body(plain_ + (n * b_.positions + p) * row_,
             blocked_ + n * b_.batch_stride * b_.element_size + p * piece_,
             std::min(height, b_.positions - p));
      }
    };
    share_work(threads, b_.batch * bands, kGrainBytes / (height * row_), move);
  }

  template <bool kPack>
  void move_row_ends(char* band, char* pieces, int64_t rows) const {
    const int64_t end = whole_panels_ * piece_;
    for (int64_t i = 0; i < rows && end < row_; ++i) {
      transfer<kPack>(band + i * row_ + end, pieces + whole_panels_ * panel_ + i * piece_,
                      row_ - end);
    }
  }

  void sweep(Rows<char> streams, Rows<char> runs, int64_t count, int64_t length) const {
    if (piece_ == 16) return sweep_pieces<16>(streams, runs, count, length);
    if (piece_ == 32) return sweep_pieces<32>(streams, runs, count, length);
    if (piece_ == 64) return sweep_pieces<64>(streams, runs, count, length);
    sweep_pieces<0>(streams, runs, count, length);
  }

  // kPiece is 0 for any size. The next sweep is taken to start 16 streams on.
  template <int64_t kPiece>
  HWY_NOINLINE void sweep_pieces(Rows<char> streams, Rows<char> runs, int64_t count,
                                 int64_t length) const {
    const int64_t piece = kPiece == 0 ? piece_ : kPiece;
    for (int64_t at = 0; at < length * piece; at += piece, streams.at += piece) {
      char* const run = runs(0);
      const int64_t to_next = kStreams * streams.stride - length * piece;
      const int64_t ahead = kAhead + (at + kAhead < length * piece ? 0 : to_next);
      const auto move = [&](int64_t moved, bool fetches) FOOTHILL_INLINE_LAMBDA {
        Rows<char> from = streams;
#pragma GCC unroll 16
        for (int64_t i = 0; i < moved; ++i) {
          const char* const source = from(i);
          if (fetches) prefetch<kL1>(source, ahead);
          std::memcpy(run + i * piece, source, piece);
        }
      };
      if (kPiece == 0 || count < kStreams) {
        move(count, true);
      } else {
        at % kCacheLine == 0 ? move(kStreams, true) : move(kStreams, false);
      }
    }
  }

  const Blocking& b_;
  char* plain_;
  char* blocked_;
  int64_t piece_;
  int64_t row_;
  int64_t panel_;
  int64_t whole_panels_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
