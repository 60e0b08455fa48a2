#include "kernels/blocking.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/shared_work.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blocking.cpp"
#include <hwy/foreach_target.h>

#include "kernels/blocking/fractals-inl.h"
#include "kernels/blocking/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace blocking {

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
  constexpr int64_t kAhead = 3;
  const int64_t size = b.element_size;
  const int64_t row_bytes = b.channels * size;
  const int64_t piece_stride = b.position_stride * size;
  // Fewer rows if they would all compete for a few sets of the first-level cache.
  const int64_t height = row_bytes % 1024 == 0 ? 16 : 32;
  const int64_t blocks = divide_up(b.channels, b.block);
  const int64_t bands = divide_up(b.padded_positions, height);
  const int64_t grain = kGrainBytes / (height * row_bytes);
  share_work(threads, b.batch * bands, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t n = task / bands;
      const int64_t p = task % bands * height;
      const int64_t rows = std::min(height, b.positions - p);
      const int64_t padded_rows = std::min(height, b.padded_positions - p);
      char* band = plain + (n * b.positions + p) * row_bytes;
      char* pieces = blocked + n * b.batch_stride * size + p * piece_stride;
      for (int64_t c = 0; c < b.channels; c += b.block, pieces += b.block_stride * size) {
        const int64_t bytes = std::min(b.block, b.channels - c) * size;
        const bool wraps = c + kAhead * b.block >= b.channels;
        const int64_t to_next_band =
            wraps ? height * b.position_stride - blocks * b.block_stride : 0;
        const int64_t ahead = (kAhead * b.block_stride + to_next_band) * size;
        packs ? prefetch<kL2>(pieces, ahead, padded_rows * piece_stride)
              : prefetch<kL1>(pieces, ahead, padded_rows * piece_stride);
        prefetch<kL2>(band, height * (row_bytes + c * size), height * bytes);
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

template <class T>
void transpose_channels(const Blocking& b, char* plain_bytes, char* blocked_bytes, bool packs,
                        const Threads& threads) {
  T* const plain = reinterpret_cast<T*>(plain_bytes);
  T* const blocked = reinterpret_cast<T*>(blocked_bytes);
  if (b.position_stride == b.padded_batch * kBlock && b.batch_stride == kBlock &&
      b.padded_batch % kBlock == 0) {
    if (packs) return FractalMover<T, true>(b, plain, blocked).run(threads);
    return FractalMover<T, false>(b, plain, blocked).run(threads);
  }
  if (packs) return PlaneMover<T, true>::run(b, plain, blocked, threads);
  PlaneMover<T, false>::run(b, plain, blocked, threads);
}

}  // namespace blocking

void rearrange(const Blocking& b, char* plain, char* blocked, bool packs, const Threads& threads) {
  using namespace blocking;
  if (b.batch == 0 || b.channels == 0 || b.positions == 0) return;
  if (b.channels_last) return cut_rows(b, plain, blocked, packs, threads);
  if (b.element_size == 1) return transpose_channels<uint8_t>(b, plain, blocked, packs, threads);
  if (b.element_size == 2) return transpose_channels<uint16_t>(b, plain, blocked, packs, threads);
  if (b.element_size == 4) return transpose_channels<uint32_t>(b, plain, blocked, packs, threads);
  if (b.element_size == 8) return transpose_channels<uint64_t>(b, plain, blocked, packs, threads);
  transpose_channels<std::array<uint64_t, 2>>(b, plain, blocked, packs, threads);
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
