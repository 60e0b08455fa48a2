// The layouts in which the pieces of a plane follow each other: NC1HWC0, NDC1HWC0 and NDHWC.
#if defined(FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_
#endif

#include <numeric>
#include <utility>

#include "kernels/gemm/tile-inl.h"
#include "kernels/layout/squares-inl.h"
#include "kernels/layout/strip-inl.h"
#include "kernels/layout/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

template <class T, bool kPack>
class PlaneMover {
 public:
  static void run(const Blocking& b, T* plain, T* blocked, const Threads& threads) {
    const int64_t span = b.position_stride;
    const int64_t plane = b.plane_stride == b.plane * span ? b.positions : b.plane;
    if constexpr (kInVectors<T>) {
      if (span == kBlock && b.channels % kBlock == 0 && plane == b.positions &&
          plane <= kShortPlane) {
        return move_short_planes(b, plain, blocked, threads);
      }
    }
    move_strips(b, plane, plain, blocked, threads);
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kLine = kCacheLine / kSize;
  static constexpr int64_t kAhead = 3072 / kSize;  // In a stream.
  static constexpr int64_t kAheadInRow = 4 * kLine;
  // Half of a first-level cache. Bytes have the most rows in use, and leave more room for them.
  static constexpr int64_t kChunkBytes = kSize == 1 ? 8 << 10 : 16 << 10;
  static constexpr int64_t kShortPlane = 1024 / kSize;

  // Calls body<count>() with the most lanes, from a square's side up, that are within `limit`.
  template <int64_t kCount = kWidth<T>, class Body>
  static HWY_INLINE void with_lanes(int64_t limit, const Body& body) {
    if constexpr (kCount > kSide<T>) {
      if (limit < kCount) return with_lanes<kCount / 2>(limit, body);
    }
    body.template operator()<kCount>();
  }

  // A whole block of channels moves in whole vectors on both sides. Packing writes only the vectors
  // that hold the first `count` positions.
  template <int64_t kCount>
  static HWY_INLINE void move_tile(Rows<T> plain, T* pieces, int64_t count = kCount) {
    typename Tile<T, kCount>::Row rows[kBlock];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i) {
      std::memcpy(&rows[i], kPack ? plain(i) : pieces + i * kCount, kCount * kSize);
    }
    Tile<T, kCount>::template transpose<kPack>(rows);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i) {
      if (kPack && i * kCount >= count * kBlock) break;
      std::memcpy(kPack ? pieces + i * kCount : plain(i), &rows[i], kCount * kSize);
    }
  }

  // Both sides are one stream of blocks. A tile overruns its plane, into memory that is written
  // afterwards, so each thread's last blocks take the careful way.
  static void move_short_planes(const Blocking& b, T* plain, T* blocked, const Threads& threads) {
    const int64_t blocks = b.batch * b.channels / kBlock;
    const int64_t plane = b.positions;
    const int64_t size = kBlock * plane;
    threads.split(blocks, kGrainBytes / (size * kSize), [&](int64_t begin, int64_t end) HWY_ATTR {
      with_lanes(2 * plane - 1, [&]<int64_t kCount>() FOOTHILL_INLINE_LAMBDA {
        const int64_t count = std::max<int64_t>(end - begin - divide_up(kCount, plane), 0);
        overrun_planes<kCount>(plain + begin * size, blocked + begin * size, count, plane,
                               is_far(b));
        begin += count;
      });
      for (; begin < end; ++begin) {
        move({plain + begin * size, blocked + begin * size, kBlock, kBlock, plane, plane, kBlock});
      }
    });
  }

  template <int64_t kCount>
  static HWY_NOINLINE void overrun_planes(T* plain, T* blocked, int64_t blocks, int64_t plane,
                                          bool far) {
    const int64_t last = (plane - 1) / kCount * kCount;
    for (; blocks > 0; --blocks, plain += kBlock * plane, blocked += kBlock * plane) {
      for (int64_t done = 0; done <= last; done += kCount) {
        // A row's end overruns the next row's start.
        const int64_t p = kPack ? done : (done == 0 ? last : done - kCount);
        const int64_t ahead = done * kBlock + kAhead;
        if (kSize > 1 || far) prefetch<kL1>(kPack ? plain : blocked, ahead, kBlock * kCount);
        if (!kPack && far) prefetch<kL1>(plain, ahead, kBlock * kCount);
        move_tile<kCount>({plain + p, plane}, blocked + p * kBlock, plane - p);
      }
    }
  }

  // A task is a run of positions in one plane, for the channels that are adjacent when blocked.
  static void move_strips(const Blocking& b, int64_t plane, T* plain, T* blocked,
                          const Threads& threads) {
    const int64_t span = b.position_stride;
    const int64_t spans = divide_up(b.channels, span);
    const int64_t planes = b.positions / plane;
    const int64_t length = round_up(divide_up(kGrainBytes, span * kSize), 4 * kCacheLine);
    const int64_t runs = std::max<int64_t>(plane / length, 1);
    const int64_t grain = kGrainBytes / (plane / runs * span * kSize);
    threads.split(b.batch * spans * planes * runs, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
      int64_t run = begin % runs;
      int64_t depth = begin / runs % planes;
      int64_t block = begin / runs / planes % spans;
      int64_t n = begin / runs / planes / spans;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t c = block * span;
        const int64_t p = run * length;
        move({plain + (n * b.channels + c) * b.positions + depth * plane + p,
              blocked + n * b.batch_stride + block * b.block_stride + depth * b.plane_stride +
                  p * span,
              std::min(span, b.channels - c), span, run + 1 < runs ? length : plane - p,
              b.positions, span, is_far(b)});
        if (++run == runs) run = 0, ++depth;
        if (depth == planes) depth = 0, ++block;
        if (block == spans) block = 0, ++n;
      }
    });
  }

  static void move(const Strip<T>& s) {
    if constexpr (kInVectors<T>) {
      if (is_crowded(s) && s.channels >= kBlock && s.positions * kSize >= kRun) {
        return move_through_stage(s);
      }
    }
    move_directly(s);
  }

  // Whether more than eight of the rows in use would share a set of the first-level cache. A tile
  // that is packed needs no row's line twice.
  static bool is_crowded(const Strip<T>& s) {
    constexpr int64_t kWay = 4096;
    const int64_t rows =
        s.piece_stride == kBlock ? (kPack ? 1 : kBlock) : (kPack ? kLine : kSide<T>);
    return rows * std::gcd(s.row_stride * kSize, kWay) > 8 * kWay;
  }

  // Here and below, the last step in each direction overlaps the one before.
  static HWY_NOINLINE void move_through_stage(const Strip<T> s) {
    constexpr int64_t kLength = kRun / kSize;
    constexpr int64_t kMostRows = kPack ? std::max(kWidth<T>, kBlock) : kBlock;
    alignas(kCacheLine) T stage[kMostRows * kLength];
    const int64_t rows = std::min(s.channels, kMostRows);
    for (int64_t next = 0; next < s.positions; next += kLength) {
      const int64_t p = std::min(next, s.positions - kLength);
      for (int64_t next_c = 0; next_c < s.channels; next_c += rows) {
        const int64_t c = std::min(next_c, s.channels - rows);
        const Strip<T> part{
            stage, s.pieces + p * s.piece_stride + c, rows, rows, kLength, kLength, s.piece_stride};
        if (!kPack) move_directly(part);
        for (int64_t i = 0; i < rows; ++i) {
          T* const row = s.plain + (c + i) * s.row_stride + p;
          if (s.far) prefetch<kL2>(row, kLength, kLength);
          transfer_run<kPack>(row, stage + i * kLength);
        }
        if (kPack) move_directly(part);
      }
    }
  }

  static void move_directly(const Strip<T>& s) {
    if constexpr (kInVectors<T>) {
      if (std::min(s.channels, s.positions) >= kSide<T>) {
        if (s.channels == kBlock && s.piece_stride == kBlock) {
          return with_lanes(s.positions, [&]<int64_t kCount>() { move_tiles<kCount>(s); });
        }
        if (kPack && s.channels < s.padded)
          std::memset(s.pieces, 0, s.positions * s.padded * kSize);
        return with_lanes(kPack ? s.channels : s.positions,
                          [&]<int64_t kCount>() { move_squares<kCount>(s); });
      }
    }
    move_singly<kPack>(s);
  }

  template <int64_t kRows>
  static HWY_INLINE void prefetch_rows(Rows<T> rows, int64_t ahead) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) prefetch<kL1>(rows(i), ahead);
  }

  template <int64_t kCount>
  static HWY_NOINLINE void move_tiles(const Strip<T> s) {
    for (int64_t next = 0; next < s.positions; next += kCount) {
      const int64_t p = std::min(next, s.positions - kCount);
      const Rows<T> plain{s.plain + p, s.row_stride};
      if (kPack) prefetch_rows<kBlock>(plain, kAheadInRow);
      if (!kPack) prefetch<kL1>(s.pieces, p * kBlock + kAhead, kBlock * kCount);
      move_tile<kCount>(plain, s.pieces + p * kBlock);
    }
  }

  // Stores are dearer than loads, so the destination is the side of the whole vectors. Unpacking
  // writes runs as long as it can while their source stays in the first-level cache.
  template <int64_t kCount>
  static HWY_NOINLINE void move_squares(const Strip<T> s) {
    constexpr int64_t kChannels = kPack ? kCount : kSide<T>;
    constexpr int64_t kPositions = kPack ? kSide<T> : kCount;
    const int64_t lines = std::clamp(kChunkBytes / kCacheLine / s.channels,
                                     std::max<int64_t>(kSize, 2), kRun / kCacheLine);
    const int64_t chunk = kLine * (kPack ? 16 : lines);
    for (int64_t first = 0; first < s.positions; first += chunk) {
      const int64_t end = std::min(first + chunk, s.positions);
      int64_t fetched = end * s.piece_stride;
      for (int64_t next_c = 0; next_c < s.channels; next_c += kChannels) {
        const int64_t c = std::min(next_c, s.channels - kChannels);
        for (int64_t next = first; next < end; next += kPositions) {
          const int64_t p = std::min(next, s.positions - kPositions);
          const Rows<T> plain{s.plain + c * s.row_stride + p, s.row_stride};
          const Rows<T> pieces{s.pieces + p * s.piece_stride + c, s.piece_stride};
          if constexpr (kPack) {
            // Four squares use up a line of each row.
            const int64_t quarter = next / kPositions % 4 * (kChannels / 4);
            prefetch_rows<kChannels / 4>(plain, quarter * s.row_stride + 2 * kLine);
          } else {
            const int64_t to_next_chunk =
                c + kChannels < s.channels ? 0 : chunk - s.channels * s.row_stride;
            if (s.far) prefetch_rows<kChannels>(plain, kChannels * s.row_stride + to_next_chunk);
            prefetch<kL2>(s.pieces, std::exchange(fetched, fetched + kChannels * kPositions),
                          kChannels * kPositions);
          }
          const Rows<T> from = kPack ? plain : pieces;
          gather_transposed(hn::CappedTag<T, kCount>(), kPack ? pieces : plain, from,
                            {kSide<T> * from.stride, 2 * kSide<T> * from.stride}, kSide<T>);
        }
      }
    }
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
