// Cache-blocked transposition, in the terms of NCHW and NHWC: the shorter side is called channels
// and the longer one positions, along which threads divide the work.
//
// The micro-kernel transposes one 16-byte square in each 128-bit block of a vector, since shuffles
// within a block are the cheapest on every instruction set. It loads block by block and stores
// whole vectors. Where the NCHW rows lie a large power of two apart, and so alias in the L1 cache,
// they pass through a small buffer.
#include "kernels/layout/transpose.h"

#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/common/cache.h"
#include "kernels/common/paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layout/transpose.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrainBytes = 1 << 16;
constexpr int64_t kSquareBytes = 16;

// Shorter runs that lie a power of two apart fall into so few cache sets that they take up to three
// times as long to write.
constexpr int64_t kBufferRowBytes = 512;
constexpr int64_t kBufferRows = 16;

enum class Path { kBuffered, kVector, kScalar };

Path select(const Transposition& shape) {
  constexpr int64_t kWayBytes = 4096;
  constexpr int64_t kWays = 8;
  const auto [channels, positions] = std::minmax(shape.rows, shape.columns);
  const int64_t row_bytes = positions * shape.element_size;
  const int64_t rows_in_use =
      (shape.rows <= shape.columns ? kCacheLine : kSquareBytes) / shape.element_size;
  const bool in_vectors = HWY_TARGET != HWY_SCALAR && shape.suits_vectors();
  return choose_path<Path>({
      {Path::kBuffered, "transpose.buffered",
       in_vectors && channels >= kBufferRows && row_bytes >= kBufferRowBytes,
       rows_in_use * std::gcd(row_bytes, kWayBytes) > kWays * kWayBytes},
      {Path::kVector, "transpose.vector", in_vectors},
      {Path::kScalar, "transpose.scalar"},
  });
}

// A block of the matrix. Element (c, p) is at nchw[c * nchw_stride + p] on one side, and at
// nhwc[p * nhwc_stride + c] on the other. The source is never written.
template <class T>
struct Panel {
  T* nchw;
  T* nhwc;
  int64_t channels;
  int64_t positions;
  int64_t nchw_stride;
  int64_t nhwc_stride;
  bool uncached = false;  // In the caches, most prefetching costs more than it saves.
};

template <class T, bool kToNhwc>
void transpose_scalar(const Panel<T> s) {
  for (int64_t first = 0; first < s.positions; first += kCacheLine) {
    const int64_t end = std::min(first + kCacheLine, s.positions);
    for (int64_t c = 0; c < s.channels; ++c) {
      for (int64_t p = first; p < end; ++p) {
        T* const nchw = s.nchw + c * s.nchw_stride + p;
        T* const nhwc = s.nhwc + p * s.nhwc_stride + c;
        std::memcpy(kToNhwc ? nhwc : nchw, kToNhwc ? nchw : nhwc, sizeof(T));
      }
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
template <class T>
constexpr int64_t kSquareSide = kSquareBytes / sizeof(T);
template <class T>
constexpr int64_t kMostLanes = HWY_MIN(HWY_MAX_BYTES, kCacheLine) / sizeof(T);

// Steps from row to row. Compilers would rather compute every address ahead, and spill them all.
template <class T>
struct RowCursor {
  T* at;
  int64_t stride;

  HWY_INLINE T* next() {
    T* const row = at;
    at += stride;
    asm volatile("" : "+r"(at));
    return row;
  }
};

// A vector whose 128-bit blocks lie `stride` apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / kSquareSide<hn::TFromD<D>>;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

// From [lanes][square side] to [square side][lanes]. Each round of interleaving rotates an
// element's index by one bit.
template <class D, class T>
HWY_INLINE void microkernel(D d, RowCursor<T> from, RowCursor<T> to) {
  constexpr int64_t kSide = kSquareSide<T>;
  hn::Vec<D> v[kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) v[i] = load_blocks(d, from.next(), kSide * from.stride);
#pragma GCC unroll 4
  for (int64_t done = 1; done < kSide; done *= 2) {
    hn::Vec<D> next[kSide];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) v[i] = next[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) hn::StoreU(v[i], d, to.next());
}

template <int64_t kRows, class T>
HWY_INLINE void prefetch_rows(RowCursor<T> rows, int64_t ahead) {
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows; ++i) prefetch<kL1>(rows.next(), ahead);
}

// Uses the widest vectors that the destination's rows fill. Here and below there are no tails: the
// last step in each direction overlaps the one before.
template <class T, bool kToNhwc, int64_t kCount = kMostLanes<T>>
HWY_NOINLINE void transpose_vector(const Panel<T> s) {
  if constexpr (kCount > kSquareSide<T>) {
    if ((kToNhwc ? s.channels : s.positions) < kCount) {
      return transpose_vector<T, kToNhwc, kCount / 2>(s);
    }
  }
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kLine = kCacheLine / kSize;
  constexpr int64_t kChannels = kToNhwc ? kCount : kSquareSide<T>;
  constexpr int64_t kPositions = kToNhwc ? kSquareSide<T> : kCount;
  // NCHW rows are written in the longest runs whose source stays in half of the L1 cache. Bytes
  // have the most rows in use, and leave more room for them.
  constexpr int64_t kSourceBytes = kSize == 1 ? 8 << 10 : 16 << 10;
  const int64_t lines = std::clamp(kSourceBytes / kCacheLine / s.channels,
                                   std::max<int64_t>(kSize, 2), kBufferRowBytes / kCacheLine);
  const int64_t run = kLine * (kToNhwc ? 16 : lines);
  for (int64_t first = 0; first < s.positions; first += run) {
    const int64_t end = std::min(first + run, s.positions);
    int64_t fetched = end * s.nhwc_stride;
    for (int64_t next_c = 0; next_c < s.channels; next_c += kChannels) {
      const int64_t c = std::min(next_c, s.channels - kChannels);
      for (int64_t next_p = first; next_p < end; next_p += kPositions) {
        const int64_t p = std::min(next_p, s.positions - kPositions);
        const RowCursor<T> nchw{s.nchw + c * s.nchw_stride + p, s.nchw_stride};
        const RowCursor<T> nhwc{s.nhwc + p * s.nhwc_stride + c, s.nhwc_stride};
        if constexpr (kToNhwc) {
          // Four steps use up a line of each row, so each prefetches a quarter of the rows.
          const int64_t quarter = next_p / kPositions % 4 * (kChannels / 4);
          prefetch_rows<kChannels / 4>(nchw, quarter * s.nchw_stride + 2 * kLine);
        } else {
          const int64_t to_next_run =
              c + kChannels < s.channels ? 0 : run - s.channels * s.nchw_stride;
          if (s.uncached) prefetch_rows<kChannels>(nchw, kChannels * s.nchw_stride + to_next_run);
          prefetch<kL2>(s.nhwc, std::exchange(fetched, fetched + kChannels * kPositions),
                        kChannels * kPositions);
        }
        microkernel(hn::CappedTag<T, kCount>(), kToNhwc ? nchw : nhwc, kToNhwc ? nhwc : nchw);
      }
    }
  }
}

// Compilers would make a string instruction of memcpy, which is slow to start.
template <class T>
HWY_INLINE void copy_buffer_row(const T* from, T* to) {
  const hn::CappedTag<T, kMostLanes<T>> d;
#pragma GCC unroll 32
  for (size_t i = 0; i < kBufferRowBytes / sizeof(T); i += kMostLanes<T>) {
    hn::StoreU(hn::LoadU(d, from + i), d, to + i);
  }
}

template <class T, bool kToNhwc>
void transpose_buffered(const Panel<T> s) {
  constexpr int64_t kLength = kBufferRowBytes / sizeof(T);
  constexpr int64_t kMostRows = kToNhwc ? std::max(kMostLanes<T>, kBufferRows) : kBufferRows;
  alignas(kCacheLine) T buffer[kMostRows * kLength];
  const int64_t rows = std::min(s.channels, kMostRows);
  for (int64_t next_p = 0; next_p < s.positions; next_p += kLength) {
    const int64_t p = std::min(next_p, s.positions - kLength);
    for (int64_t next_c = 0; next_c < s.channels; next_c += rows) {
      const int64_t c = std::min(next_c, s.channels - rows);
      const Panel<T> part{buffer,       s.nhwc + p * s.nhwc_stride + c, rows, kLength, kLength,
                          s.nhwc_stride};
      if (!kToNhwc) transpose_vector<T, false>(part);
      for (int64_t i = 0; i < rows; ++i) {
        T* const row = s.nchw + (c + i) * s.nchw_stride + p;
        T* const copy = buffer + i * kLength;
        if (s.uncached) prefetch<kL2>(row, kLength, kLength);
        copy_buffer_row(kToNhwc ? row : copy, kToNhwc ? copy : row);
      }
      if (kToNhwc) transpose_vector<T, true>(part);
    }
  }
}
#endif

template <class T, bool kToNhwc>
auto kernel_of([[maybe_unused]] Path path) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) <= 4) {
    if (path == Path::kBuffered) return &transpose_buffered<T, kToNhwc>;
    if (path == Path::kVector) return &transpose_vector<T, kToNhwc>;
  }
#endif
  return &transpose_scalar<T, kToNhwc>;
}

// A task is all channels of a run of positions. The last run of a matrix takes the remainder too.
template <class T>
void transpose_elements(const Transposition& shape, const void* from, void* to,
                        const Threads& threads) {
  constexpr int64_t kSize = sizeof(T);
  const bool to_nhwc = shape.rows <= shape.columns;
  const Path path = select(shape);
  const auto kernel = to_nhwc ? kernel_of<T, true>(path) : kernel_of<T, false>(path);
  T* const nchw = static_cast<T*>(to_nhwc ? const_cast<void*>(from) : to);
  T* const nhwc = static_cast<T*>(to_nhwc ? to : const_cast<void*>(from));
  const int64_t channels = std::min(shape.rows, shape.columns);
  const int64_t positions = std::max(shape.rows, shape.columns);
  const bool uncached = outgrows_cache(2 * shape.batch * channels * positions * kSize);
  const int64_t length = round_up(divide_up(kGrainBytes, channels * kSize),
                                  std::max(4 * kCacheLine, kBufferRowBytes / kSize));
  const int64_t runs = std::max<int64_t>(positions / length, 1);
  const int64_t grain = kGrainBytes / (positions / runs * channels * kSize);
  threads.split(shape.batch * runs, grain, [&](int64_t task, int64_t end) {
    for (int64_t n = task / runs, run = task % runs; task < end; ++task) {
      const int64_t matrix = n * channels * positions;
      const int64_t p = run * length;
      kernel({nchw + matrix + p, nhwc + matrix + p * channels, channels,
              run + 1 < runs ? length : positions - p, positions, channels, uncached});
      if (++run == runs) run = 0, ++n;
    }
  });
}

}  // namespace

void transpose_batch(const Transposition& shape, const void* from, void* to,
                     const Threads& threads) {
  if (shape.rows == 0 || shape.columns == 0) return;
  if (shape.element_size == 1) return transpose_elements<uint8_t>(shape, from, to, threads);
  if (shape.element_size == 2) return transpose_elements<uint16_t>(shape, from, to, threads);
  if (shape.element_size == 4) return transpose_elements<uint32_t>(shape, from, to, threads);
  if (shape.element_size == 8) return transpose_elements<uint64_t>(shape, from, to, threads);
  transpose_elements<std::array<uint64_t, 2>>(shape, from, to, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(transpose_batch);

void transpose(const Transposition& shape, const void* from, void* to, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(transpose_batch)(shape, from, to, threads);
}

}  // namespace foothill::kernels
#endif
