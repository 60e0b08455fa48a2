#include "kernels/blocking.h"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blocking.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr int64_t kBlock = 16;
constexpr int64_t kVectorBytes = HWY_MAX(16, HWY_MIN(HWY_MAX_BYTES, 64));

// The hardware's prefetcher cannot foresee a jump to another panel.
HWY_INLINE void prefetch(const char* from, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(from + i);
}

// Highway 1.0 shuffles only within 128-bit blocks, so this uses the compiler's own vectors. kWidth
// counts elements. A 16-byte element takes two lanes.
template <int64_t kSize, int64_t kWidth>
struct Tile {
  using Lane = hwy::UnsignedFromSize<HWY_MIN(kSize, 8)>;
  using Row [[gnu::vector_size(kSize * kWidth)]] = Lane;
  static constexpr int64_t kParts = kSize / sizeof(Lane);

  // Half of the interleaving of a and b, or else every second element of both.
  template <bool kInterleave, int64_t kHalf, size_t... kLane>
  static HWY_INLINE Row mix(Row a, Row b, std::index_sequence<kLane...> /*lanes*/) {
    constexpr auto kSource = [](int64_t i) {
      const int64_t interleaved = kHalf * kWidth + i;
      return kInterleave ? interleaved / 2 + interleaved % 2 * kWidth : 2 * i + kHalf;
    };
    return __builtin_shufflevector(a, b, (kSource(kLane / kParts) * kParts + kLane % kParts)...);
  }

  // Four perfect shuffles turn [16, width] into [width, 16], and four inverse ones turn it back.
  template <bool kPack>
  static HWY_INLINE void transpose(Row (&rows)[kBlock]) {
    constexpr auto kLanes = std::make_index_sequence<kWidth * kParts>();
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
      Row next[kBlock];
#pragma GCC unroll 8
      for (int64_t i = 0; i < kBlock / 2; ++i) {
        const Row a = rows[kPack ? i : 2 * i];
        const Row b = rows[kPack ? i + kBlock / 2 : 2 * i + 1];
        next[kPack ? 2 * i : i] = mix<kPack, 0>(a, b, kLanes);
        next[kPack ? 2 * i + 1 : i + kBlock / 2] = mix<kPack, 1>(a, b, kLanes);
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kBlock; ++i) rows[i] = next[i];
    }
  }
};

// Copies towards the blocked side when packing, and away from it when not.
template <bool kPack>
HWY_INLINE void transfer(void* plain, void* blocked, int64_t bytes) {
  std::memcpy(kPack ? blocked : plain, kPack ? plain : blocked, bytes);
}

// Up to 16 channels of one sample over a run of positions: rows on the plain side, and a piece of
// 16 elements for each position on the blocked side. Strides count bytes.
struct Strip {
  char* plain;
  int64_t row_stride;
  int64_t channels;
  int64_t positions;
  const char* limit;  // Rows shorter than a tile may be read, or written in order, up to here.
  char* pieces;
  int64_t piece_stride;
};

// These two are unrolled whole, so that the tile stays in registers.
template <bool kPack, class Row>
HWY_INLINE void move_rows(const Strip& s, char* plain, int64_t bytes, Row (&rows)[kBlock]) {
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlock; ++i, plain += s.row_stride) {
    if (HWY_LIKELY(i < s.channels && s.limit - plain >= int64_t{sizeof(Row)})) {
      transfer<kPack>(plain, &rows[i], sizeof(Row));
    } else if (i < s.channels) {
      Row part = rows[i];
      // Powers of two, since a call to memcpy would spill every register.
      int64_t done = 0;
#pragma GCC unroll 7
      for (int64_t step = sizeof(Row); step != 0; step /= 2) {
        if ((bytes & step) == 0) continue;
        transfer<kPack>(plain + done, reinterpret_cast<char*>(&part) + done, step);
        done += step;
      }
      rows[i] = part;
    }
  }
}

template <bool kPack, int64_t kPiece, class Row>
HWY_INLINE void move_pieces(char* pieces, int64_t stride, int64_t count, Row (&rows)[kBlock]) {
  constexpr int64_t kRow = sizeof(Row);
  constexpr int64_t kStep = std::min(kRow, kPiece);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kBlock; ++i) {
    if (kRow > kPiece && stride == kPiece && (i + 1) * kRow <= count * kPiece) {
      transfer<kPack>(&rows[i], pieces + i * kRow, kRow);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t at = i * kRow; at < (i + 1) * kRow; at += kStep) {
      if (at / kPiece >= count) return;
      transfer<kPack>(reinterpret_cast<char*>(&rows[i]) + at % kRow,
                      pieces + at / kPiece * stride + at % kPiece, kStep);
    }
  }
}

// A strip that is no multiple of the tile ends with a tile that overlaps the one before.
template <int64_t kSize, int64_t kWidth, bool kPack>
HWY_NOINLINE void move_tiles(const Strip& strip) {
  const Strip s = strip;
  const int64_t count = std::min(kWidth, s.positions);
  for (int64_t next = 0; next < s.positions; next += kWidth) {
    const int64_t p = std::min(next, s.positions - count);
    char* const plain = s.plain + p * kSize;
    char* const pieces = s.pieces + p * s.piece_stride;
    typename Tile<kSize, kWidth>::Row rows[kBlock] = {};
    if (kPack) move_rows<true>(s, plain, count * kSize, rows);
    if (!kPack) move_pieces<false, kBlock * kSize>(pieces, s.piece_stride, count, rows);
    Tile<kSize, kWidth>::template transpose<kPack>(rows);
    if (kPack) move_pieces<true, kBlock * kSize>(pieces, s.piece_stride, count, rows);
    if (!kPack) move_rows<false>(s, plain, count * kSize, rows);
  }
}

// The usual strip needs no checks: it has all its channels, a tile or more, and no gap between
// pieces.
template <int64_t kSize, int64_t kWidth, bool kPack>
HWY_NOINLINE void move_whole_tiles(const Strip& strip) {
  const Strip s = strip;
  for (int64_t next = 0; next < s.positions; next += kWidth) {
    const int64_t p = std::min(next, s.positions - kWidth);
    const std::pair<char*, int64_t> plain(s.plain + p * kSize, s.row_stride);
    const std::pair<char*, int64_t> pieces(s.pieces + p * kBlock * kSize, kWidth * kSize);
    const auto [from, from_stride] = kPack ? plain : pieces;
    const auto [to, to_stride] = kPack ? pieces : plain;
    typename Tile<kSize, kWidth>::Row rows[kBlock];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i)
      std::memcpy(&rows[i], from + i * from_stride, kWidth * kSize);
    Tile<kSize, kWidth>::template transpose<kPack>(rows);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i) std::memcpy(to + i * to_stride, &rows[i], kWidth * kSize);
  }
}

template <int64_t kSize, bool kPack>
HWY_INLINE void move_strip(const Strip& s) {
  constexpr int64_t kWide = kVectorBytes / kSize;
  constexpr int64_t kNarrow = HWY_MIN(kWide, kBlock);
  if (s.channels == kBlock && s.positions >= kWide && s.piece_stride == kBlock * kSize) {
    return move_whole_tiles<kSize, kWide, kPack>(s);
  }
  if (s.positions <= kNarrow) return move_tiles<kSize, kNarrow, kPack>(s);
  move_tiles<kSize, kWide, kPack>(s);
}

// Channels come first in the plain array. A task is one block of channels over one run of
// positions. In the fractal formats it also spans 16 samples, since those lie side by side.
template <int64_t kSize, bool kPack>
class ChannelMover {
 public:
  ChannelMover(const Blocking& blocking, char* plain, char* blocked)
      : b_(blocking),
        plain_(plain),
        blocked_(blocked),
        samples_(b_.batch_stride == kBlock && b_.padded_batch % kBlock == 0 ? kBlock : 1),
        // Long planes need no staging: their pieces are evenly spaced.
        direct_(samples_ == 1 && b_.padded_channels % kBlock == 0 && b_.plane * kSize >= 32),
        extent_(direct_ ? b_.plane : b_.positions),
        runs_(divide_up(extent_, kStageBytes / (samples_ * kPiece))) {}

  void run(const Threads& threads) const {
    const int64_t blocks = divide_up(b_.channels, kBlock);
    const int64_t runs = runs_ * (b_.positions / extent_);
    const int64_t grain = (int64_t{1} << 16) / (extent_ / runs_ * samples_ * kPiece);
    threads.split(b_.padded_batch / samples_ * blocks * runs, grain,
                  [&](int64_t begin, int64_t end) {
                    int64_t run = begin % runs;
                    int64_t block = begin / runs % blocks;
                    int64_t group = begin / runs / blocks;
                    for (int64_t task = begin; task < end; ++task) {
                      move(group * samples_, block, run);
                      if (++run == runs) run = 0, ++block;
                      if (block == blocks) block = 0, ++group;
                    }
                  });
  }

 private:
  static constexpr int64_t kPiece = kBlock * kSize;
  static constexpr int64_t kStageBytes = int64_t{1} << 15;

  int64_t start_of(int64_t run) const {
    return run / runs_ * extent_ + extent_ * (run % runs_) / runs_;
  }

  void move(int64_t n, int64_t block, int64_t run) const {
    // Small planes have only run 0, and no time for divisions.
    const int64_t first = run == 0 ? 0 : start_of(run);
    const int64_t count = runs_ == 1 ? extent_ : start_of(run + 1) - first;
    char* const base = blocked_ + (n * b_.batch_stride + block * b_.block_stride) * kSize;
    const int64_t c = block * kBlock;
    const int64_t piece_stride = b_.position_stride * kSize;
    // Calls visit(i, address) for the piece of each position of the run.
    const auto for_each_piece = [&](int64_t positions, const auto& visit) HWY_ATTR {
      int64_t plane = first < b_.plane ? 0 : first / b_.plane;
      for (int64_t i = 0, p = first - plane * b_.plane; i < positions; ++i) {
        visit(i, base + plane * b_.plane_stride * kSize + p * piece_stride);
        if (++p == b_.plane) p = 0, ++plane;
      }
    };
    if (direct_) {
      return for_each_piece(1, [&](int64_t, char* pieces) HWY_ATTR {
        move_strip<kSize, kPack>(strip(n, c, first, count, pieces, piece_stride));
      });
    }

    HWY_ALIGN char stage[kStageBytes];
    const int64_t pitch = samples_ * kPiece;
    const int64_t bytes = std::min(kBlock, b_.padded_channels - c) * samples_ * kSize;
    const auto move_stage = [&](int64_t i, char* piece) HWY_ATTR {
      if (bytes == kBlock * kPiece)
        return transfer<kPack>(stage + i * pitch, piece, kBlock * kPiece);
      transfer<kPack>(stage + i * pitch, piece, bytes);
    };
    if (!kPack) for_each_piece(count, move_stage);
    if (samples_ > 1 && c + kBlock < b_.channels) {
      for_each_piece(
          count, [&](int64_t, char* piece) { prefetch(piece + b_.block_stride * kSize, bytes); });
    }
    for (int64_t i = 0; i < samples_; ++i) {
      const Strip each = strip(n + i, c, first, count, stage + i * kPiece, pitch);
      if (samples_ > 1 && runs_ == 1 && c + kBlock < b_.channels) {
        prefetch(each.plain + each.channels * each.row_stride, each.channels * each.row_stride);
      }
      move_strip<kSize, kPack>(each);
    }
    if (kPack) for_each_piece(count, move_stage);
  }

  // A sample in the padding has no channels, and packs as zeros.
  Strip strip(int64_t n, int64_t c, int64_t first, int64_t count, char* pieces,
              int64_t stride) const {
    const int64_t row = b_.positions * kSize;
    if (n >= b_.batch) return {plain_, 0, 0, count, plain_, pieces, stride};
    const int64_t channels = std::min(kBlock, b_.channels - c);
    char* plain = plain_ + (n * b_.channels + c) * row + first * kSize;
    // Reading past a short row is harmless. Writing past it is so only where this strip's next row
    // will overwrite that.
    const bool may_overrun = count == b_.positions || count * kSize >= kVectorBytes;
    const char* limit = kPack         ? plain_ + b_.batch * b_.channels * row
                        : may_overrun ? plain + (channels - 1) * row + count * kSize
                                      : plain;
    return {plain, row, channels, count, limit, pieces, stride};
  }

  const Blocking& b_;
  char* plain_;
  char* blocked_;
  int64_t samples_;
  bool direct_;
  int64_t extent_;  // Runs divide stretches of this many positions evenly,
  int64_t runs_;    // into this many.
};

template <int64_t kBytes>
HWY_INLINE void copy_pieces(char* to, int64_t to_stride, const char* from, int64_t from_stride,
                            int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, kBytes);
}

void copy_pieces(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count,
                 int64_t bytes) {
  if (bytes == 16) return copy_pieces<16>(to, to_stride, from, from_stride, count);
  if (bytes == 32) return copy_pieces<32>(to, to_stride, from, from_stride, count);
  if (bytes == 64) return copy_pieces<64>(to, to_stride, from, from_stride, count);
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

// Channels are last on both sides, so pieces of rows move whole. A task takes a band of rows.
void cut_rows(const Blocking& b, char* plain, char* blocked, bool packs, const Threads& threads) {
  constexpr int64_t kBand = 16;
  constexpr int64_t kAhead = 3;
  const int64_t size = b.element_size;
  const int64_t row_bytes = b.channels * size;
  const int64_t piece_stride = b.position_stride * size;
  const int64_t bands = divide_up(b.padded_positions, kBand);
  const int64_t grain = (int64_t{1} << 12) / row_bytes;
  threads.split(b.batch * bands, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t n = task / bands;
      const int64_t p = task % bands * kBand;
      const int64_t rows = std::min(kBand, b.positions - p);
      const int64_t padded_rows = std::min(kBand, b.padded_positions - p);
      char* band = plain + (n * b.positions + p) * row_bytes;
      char* pieces = blocked + n * b.batch_stride * size + p * piece_stride;
      for (int64_t c = 0; c < b.channels; c += b.block, pieces += b.block_stride * size) {
        const int64_t bytes = std::min(b.block, b.channels - c) * size;
        if (c + kAhead * b.block < b.channels) {
          prefetch(pieces + kAhead * b.block_stride * size, padded_rows * piece_stride);
        }
        if (!packs) {
          copy_pieces(band + c * size, row_bytes, pieces, piece_stride, rows, bytes);
          continue;
        }
        if (HWY_UNLIKELY(rows < padded_rows || bytes < b.block * size)) {
          std::memset(pieces, 0, padded_rows * piece_stride);
        }
        copy_pieces(pieces, piece_stride, band + c * size, row_bytes, rows, bytes);
      }
    }
  });
}

template <int64_t kSize>
void transpose_channels(const Blocking& b, char* plain, char* blocked, bool packs,
                        const Threads& threads) {
  if (packs) return ChannelMover<kSize, true>(b, plain, blocked).run(threads);
  ChannelMover<kSize, false>(b, plain, blocked).run(threads);
}

void rearrange(const Blocking& b, char* plain, char* blocked, bool packs, const Threads& threads) {
  if (b.batch == 0 || b.channels == 0 || b.positions == 0) return;
  if (b.channels_last) return cut_rows(b, plain, blocked, packs, threads);
  if (b.element_size == 1) return transpose_channels<1>(b, plain, blocked, packs, threads);
  if (b.element_size == 2) return transpose_channels<2>(b, plain, blocked, packs, threads);
  if (b.element_size == 4) return transpose_channels<4>(b, plain, blocked, packs, threads);
  if (b.element_size == 8) return transpose_channels<8>(b, plain, blocked, packs, threads);
  transpose_channels<16>(b, plain, blocked, packs, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(rearrange);

// One routine serves both directions, and never writes to its source.
void pack(const Blocking& blocking, const void* plain, void* blocked, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(rearrange)
  (blocking, static_cast<char*>(const_cast<void*>(plain)), static_cast<char*>(blocked), true,
   threads);
}

void unpack(const Blocking& blocking, const void* blocked, void* plain, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(rearrange)
  (blocking, static_cast<char*>(plain), static_cast<char*>(const_cast<void*>(blocked)), false,
   threads);
}

}  // namespace foothill::kernels
#endif
