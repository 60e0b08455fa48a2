// The layouts in which the pieces of a plane follow each other: NC1HWC0, NDC1HWC0 and NDHWC.
#if defined(FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_PLANES_INL_H_
#endif

#include <utility>

#include "kernels/blocking/squares-inl.h"
#include "kernels/blocking/strip-inl.h"
#include "kernels/matmul/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// Highway 1.0 shuffles only within 128-bit blocks, so this uses the compiler's own vectors.
template <class T, int64_t kCount>
struct Tile {
  using Row [[gnu::vector_size(sizeof(T) * kCount)]] = T;

  // Half of the interleaving of a and b, or else every second element of both.
  template <bool kInterleave, int64_t kHalf, size_t... kLane>
  static HWY_INLINE Row mix(Row a, Row b, std::index_sequence<kLane...> /*lanes*/) {
    constexpr auto kSource = [](int64_t i) {
      const int64_t interleaved = kHalf * kCount + i;
      return kInterleave ? interleaved / 2 + interleaved % 2 * kCount : 2 * i + kHalf;
    };
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }

  // Four perfect shuffles turn [16, count] into [count, 16], and four inverse ones turn it back.
  template <bool kPack>
  static HWY_INLINE void transpose(Row (&rows)[kBlock]) {
    constexpr auto kLanes = std::make_index_sequence<kCount>();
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

template <class T, bool kPack>
class PlaneMover {
 public:
  // A task is a run of positions in one plane, for the channels that are adjacent when blocked.
  static void run(const Blocking& b, T* plain, T* blocked, const Threads& threads) {
    const int64_t span = b.position_stride;
    const int64_t spans = divide_up(b.channels, span);
    const int64_t plane = b.plane_stride == b.plane * span ? b.positions : b.plane;
    const int64_t planes = b.positions / plane;
    const int64_t length = round_up(divide_up(kGrainBytes, span * kSize), kLine);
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
              b.positions, span});
        if (++run == runs) run = 0, ++depth;
        if (depth == planes) depth = 0, ++block;
        if (block == spans) block = 0, ++n;
      }
    });
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kAhead = 3072 / kSize;  // In a stream.
  static constexpr int64_t kAheadInRow = 256 / kSize;

  static HWY_INLINE void move(const Strip<T>& s) {
    if constexpr (kInVectors<T>) {
      if (s.channels == kBlock && s.padded == kBlock && s.positions >= kSide<T>) {
        return cover<kWidth<T>>(s.positions, [&]<int64_t kCount>(int64_t p) FOOTHILL_INLINE_LAMBDA {
          move_tile<kCount>(s, p);
        });
      }
      if (std::min(s.channels, s.positions) >= kSide<T>) return move_squares(s);
    }
    move_singly<kPack>(s);
  }

  // Calls body<count>(first) to cover [first, size), where size is at least a square's side. The
  // last piece overlaps the one before, and is as narrow as it can be.
  template <int64_t kCount, class Body>
  static HWY_INLINE void cover(int64_t size, const Body& body, int64_t first = 0) {
    constexpr int64_t kLeft = kCount > kSide<T> ? kCount / 2 : 0;
    for (; size >= kCount && size - first > kLeft; first += kCount) {
      body.template operator()<kCount>(std::min(first, size - kCount));
    }
    if constexpr (kLeft != 0) cover<kLeft>(size, body, first);
  }

  // Keeps pace with work on kRows by kCount elements. Short rows are fetched as one stream.
  template <int64_t kRows, int64_t kCount, Cache kCache = Cache::kFirst>
  static HWY_INLINE void prefetch_plain(const Strip<T>& s, int64_t c, int64_t p) {
    if (s.row_stride < 4 * kAheadInRow) {
      return prefetch(s.plain, kAhead + (s.row_stride + p) * s.channels + c * kCount,
                      kRows * kCount);
    }
    Rows<T> rows{s.plain + c * s.row_stride + p, s.row_stride};
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) prefetch<kCache>(rows(i), kAheadInRow);
  }

  // A whole block of channels moves in whole vectors on both sides.
  template <int64_t kCount>
  static HWY_INLINE void move_tile(const Strip<T>& s, int64_t p) {
    if (kPack) prefetch_plain<kBlock, kCount>(s, 0, p);
    if (!kPack) prefetch(s.pieces, p * kBlock + kAhead, kBlock * kCount);
    Rows<T> plain{s.plain + p, s.row_stride};
    T* const pieces = s.pieces + p * kBlock;
    typename Tile<T, kCount>::Row rows[kBlock];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i) {
      std::memcpy(&rows[i], kPack ? plain(i) : pieces + i * kCount, kCount * kSize);
    }
    Tile<T, kCount>::template transpose<kPack>(rows);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kBlock; ++i) {
      std::memcpy(kPack ? pieces + i * kCount : plain(i), &rows[i], kCount * kSize);
    }
  }

  // A few lines of a few rows at a time: more streams than that would thrash the first-level cache.
  static HWY_NOINLINE void move_squares(const Strip<T> s) {
    constexpr int64_t kRows = kPack ? std::max(kWidth<T>, kBlock) : kBlock;
    if (kPack && s.channels < s.padded) std::memset(s.pieces, 0, s.positions * s.padded * kSize);
    for (int64_t p = 0; p < s.positions; p += kAheadInRow) {
      for (int64_t c = 0; c < s.channels; c += kRows) {
        const auto move_at = [&]<int64_t kPositions>(int64_t position) FOOTHILL_INLINE_LAMBDA {
          const auto move_one = [&]<int64_t kChannels>(int64_t channel) FOOTHILL_INLINE_LAMBDA {
            move_vectors<kChannels, kPositions>(s, channel, position);
          };
          cover<kPack ? kWidth<T> : kSide<T>>(std::min(c + kRows, s.channels), move_one, c);
        };
        cover<kPack ? kSide<T> : kWidth<T>>(std::min(p + kAheadInRow, s.positions), move_at, p);
      }
    }
  }

  // Stores are dearer than loads, so the destination is the side of the whole vectors.
  template <int64_t kChannels, int64_t kPositions>
  static HWY_INLINE void move_vectors(const Strip<T>& s, int64_t c, int64_t p) {
    prefetch<Cache::kSecond>(s.pieces, (p + kAheadInRow) * s.padded + c * kPositions,
                             kChannels * kPositions);
    if constexpr (kPack) {
      // Four squares use up a line of each row.
      prefetch_plain<kChannels / 4, 4 * kPositions, Cache::kSecond>(
          s, c + p / kPositions % 4 * (kChannels / 4), p);
    } else {
      prefetch_plain<kChannels, kPositions, Cache::kSecond>(s, c, p);
    }
    const Rows<T> plain{s.plain + c * s.row_stride + p, s.row_stride};
    const Rows<T> pieces{s.pieces + p * s.piece_stride + c, s.piece_stride};
    const Rows<T> from = kPack ? plain : pieces;
    gather_transposed(hn::CappedTag<T, std::max(kChannels, kPositions)>(), kPack ? pieces : plain,
                      from, {kSide<T> * from.stride, 2 * kSide<T> * from.stride}, kSide<T>);
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
