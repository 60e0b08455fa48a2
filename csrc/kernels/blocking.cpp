#include "kernels/blocking.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blocking.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr int64_t kBlock = 16;
constexpr int64_t kRowBytes = 16;

// Transposes a square whose rows are 16 bytes. from(i) and to(i) give the rows' addresses; it
// writes the first `count` of them, in order.
template <int64_t kSize, class From, class To>
HWY_INLINE void transpose_square(const From& from, const To& to, int64_t count) {
  constexpr int64_t kSide = kRowBytes / kSize;
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < kSide; ++j) std::memcpy(to(i) + j * kSize, from(j) + i * kSize, kSize);
  }
#else
  using Lane = hwy::UnsignedFromSize<HWY_MIN(kSize, 8)>;
  const hn::Full128<Lane> d;
  hn::Vec<decltype(d)> rows[kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i)
    rows[i] = hn::LoadU(d, reinterpret_cast<const Lane*>(from(i)));
  // log2(side) perfect shuffles of the rows make a transposition.
#pragma GCC unroll 4
  for (int64_t done = 1; done < kSide; done *= 2) {
    hn::Vec<decltype(d)> next[kSide];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) {
    if (i < count) hn::StoreU(rows[i], d, reinterpret_cast<Lane*>(to(i)));
  }
#endif
}

// Up to 16 channels of one sample over a run of positions: rows of the plain array, and pieces of
// 16 elements in the blocked one.
struct Strip {
  char* plain;
  int64_t row_bytes;
  int64_t channels;  // Those that exist in the plain array,
  int64_t width;     // and in the blocked one.
  int64_t positions;
  char* blocked;
  const int64_t* offsets;  // Of each position's piece, in bytes.
};

// For a strip of 16 channels. A strip shorter than one square is read, or written, beyond the end
// of each row; a longer one ends with a square that overlaps the one before.
template <int64_t kSize, bool kPack>
HWY_INLINE void move_whole_strip(const Strip s) {
  constexpr int64_t kSide = kRowBytes / kSize;
  const int64_t count = std::min(kSide, s.positions);
  for (int64_t next = 0; next < s.positions; next += kSide) {
    const int64_t p = std::min(next, s.positions - count);
    char* pieces[kSide];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) pieces[i] = s.blocked + s.offsets[p + i];
#pragma GCC unroll 4
    for (int64_t c = 0; c < kBlock; c += kSide) {
      const auto plain = [&](int64_t i) { return s.plain + (c + i) * s.row_bytes + p * kSize; };
      const auto blocked = [&](int64_t i) { return pieces[i] + c * kSize; };
      if constexpr (kPack) {
        transpose_square<kSize>(plain, blocked, count);
      } else {
        transpose_square<kSize>(blocked, plain, kSide);
      }
    }
  }
}

template <int64_t kSize, bool kPack>
void move_elementwise(const Strip s) {
  for (int64_t c = 0; c < s.channels; ++c) {
    for (int64_t p = 0; p < s.positions; ++p) {
      char* plain = s.plain + c * s.row_bytes + p * kSize;
      char* blocked = s.blocked + s.offsets[p] + c * kSize;
      std::memcpy(kPack ? blocked : plain, kPack ? plain : blocked, kSize);
    }
  }
}

// 16 rows of this many bytes stay within the first-level cache.
constexpr int64_t kStripBytes = 1024;

// A strip with missing channels or short rows goes through a buffer that has room for whole
// squares.
template <int64_t kSize, bool kPack>
void move_strip(const Strip s) {
  if (s.width < kBlock) return move_elementwise<kSize, kPack>(s);
  const int64_t bytes = s.positions * kSize;
  HWY_ALIGN char buffer[kBlock * kStripBytes + kRowBytes];
  const bool direct = s.channels == kBlock && bytes >= kRowBytes;
  const auto copy_rows = [&] {
    const int64_t rows = s.row_bytes == bytes ? 1 : s.channels;
    for (int64_t c = 0; c < rows; ++c) {
      char* plain = s.plain + c * s.row_bytes;
      std::memcpy(kPack ? buffer + c * bytes : plain, kPack ? plain : buffer + c * bytes,
                  s.channels * bytes / rows);
    }
  };
  Strip whole = s;
  if (!direct) {
    whole.plain = buffer;
    whole.row_bytes = bytes;
    if (kPack) {
      if (s.channels != 0) copy_rows();
      std::memset(buffer + s.channels * bytes, 0, (kBlock - s.channels) * bytes + kRowBytes);
    }
  }
  move_whole_strip<kSize, kPack>(whole);
  if (!direct && !kPack) copy_rows();
}

// Channels come first in the plain array. Tasks count strips of positions, then pairs of a sample
// and a block, in the order of the blocked array.
template <int64_t kSize, bool kPack>
void transpose_channels(const Blocking& b, char* plain, char* blocked, const Threads& threads) {
  const int64_t batch = kPack ? b.padded_batch : b.batch;
  const int64_t blocks = divide_up(b.channels, kBlock);
  const int64_t strips = divide_up(b.positions, kStripBytes / kSize);
  const bool batch_is_inner = b.batch_stride < b.block_stride;
  const int64_t pairs = batch * blocks;
  const int64_t grain = (int64_t{1} << 12) / std::min(b.positions * kSize, kStripBytes);
  threads.split(pairs * strips, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    std::array<int64_t, (kStripBytes + kRowBytes) / kSize> offsets{};
    int64_t first = -1;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t pair = task / strips;
      const int64_t p = task % strips * (kStripBytes / kSize);
      const int64_t count = std::min(kStripBytes / kSize, b.positions - p);
      if (p != first) {
        first = p;
        for (int64_t i = 0, plane = p / b.plane, within = p % b.plane; i < count; ++plane) {
          for (; within < b.plane && i < count; ++within, ++i) {
            offsets[i] = (plane * b.plane_stride + within * b.position_stride) * kSize;
          }
          within = 0;
        }
      }
      const int64_t n = batch_is_inner ? pair % batch : pair / blocks;
      const int64_t block = batch_is_inner ? pair / batch : pair % blocks;
      const int64_t c = block * kBlock;
      const bool exists = n < b.batch;
      move_strip<kSize, kPack>(
          {.plain = exists ? plain + ((n * b.channels + c) * b.positions + p) * kSize : plain,
           .row_bytes = b.positions * kSize,
           .channels = exists ? std::min(kBlock, b.channels - c) : 0,
           .width = std::min(kBlock, b.padded_channels - c),
           .positions = count,
           .blocked = blocked + (n * b.batch_stride + block * b.block_stride) * kSize,
           .offsets = offsets.data()});
    }
  });
}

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
        if (!packs) {
          copy_pieces(band + c * size, row_bytes, pieces, piece_stride, rows, bytes);
          continue;
        }
        if (rows < padded_rows || bytes < b.block * size) {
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
  (packs ? transpose_channels<kSize, true> : transpose_channels<kSize, false>)(b, plain, blocked,
                                                                               threads);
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
