// Transposition of sixteen rows in registers, so that both sides are accessed in whole vectors.
// Highway 1.0 shuffles only within 128-bit blocks, so this uses the compiler's own vectors.
#if defined(FOOTHILL_KERNELS_BLOCKING_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_TILES_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_TILES_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_TILES_INL_H_
#endif

#include <utility>

#include "kernels/layout/squares-inl.h"
#include "kernels/layout/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// Whether one instruction picks lanes of any width from two whole vectors.
inline constexpr bool kMixesFreely = HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL;

// Perfect shuffles of kRows vectors. Each kSpan lanes are shuffled apart from the others, and each
// kUnit lanes move as one.
template <class T, int64_t kCount, int64_t kRows, int64_t kSpan, int64_t kUnit = 1>
struct Shuffle {
  using Row [[gnu::vector_size(sizeof(T) * kCount)]] = T;

  // Half of the interleaving of a and b, or else every second unit of both.
  template <bool kInterleave, int64_t kHalf, size_t... kLane>
  static HWY_INLINE Row mix(Row a, Row b, std::index_sequence<kLane...> /*lanes*/) {
    constexpr auto kSource = [](int64_t lane) {
      constexpr int64_t kUnits = kSpan / kUnit;
      const int64_t unit = lane % kSpan / kUnit;
      const int64_t interleaved = kHalf * kUnits + unit;
      const int64_t of_both =
          kInterleave ? interleaved / 2 + interleaved % 2 * kUnits : 2 * unit + kHalf;
      return of_both / kUnits * kCount + lane / kSpan * kSpan + of_both % kUnits * kUnit +
             lane % kUnit;
    };
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }

  // Interleaving turns [rows, units] into [units, rows], and its inverse turns that back. The
  // vectors are read kFrom apart and written kTo apart.
  template <bool kInterleave, int64_t kFrom, int64_t kTo, class Vector>
  static HWY_INLINE void transpose(const Vector* from, Vector* to) {
    constexpr auto kLanes = std::make_index_sequence<kCount>();
    Row rows[kRows];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) rows[i] = reinterpret_cast<Row>(from[i * kFrom]);
#pragma GCC unroll 4
    for (int64_t done = 1; done < kRows; done *= 2) {
      Row next[kRows];
#pragma GCC unroll 8
      for (int64_t i = 0; i < kRows / 2; ++i) {
        const Row a = rows[kInterleave ? i : 2 * i];
        const Row b = rows[kInterleave ? i + kRows / 2 : 2 * i + 1];
        next[kInterleave ? 2 * i : i] = mix<kInterleave, 0>(a, b, kLanes);
        next[kInterleave ? 2 * i + 1 : i + kRows / 2] = mix<kInterleave, 1>(a, b, kLanes);
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kRows; ++i) rows[i] = next[i];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) to[i * kTo] = reinterpret_cast<Vector>(rows[i]);
  }
};

template <class T, int64_t kCount>
class Tile {
 public:
  using Row [[gnu::vector_size(sizeof(T) * kCount)]] = T;

  // Packing turns [16, count] into [count, 16].
  template <bool kPack>
  static HWY_INLINE void transpose(Row (&rows)[kBlock]) {
    if constexpr (kMixesFreely) {
      Shuffle<T, kCount, kBlock, kCount>::template transpose<kPack, 1, 1>(rows, rows);
    } else if constexpr (kPack) {
      Row turned[kBlock];
      transpose_within_squares<true>(rows, turned);
      transpose_whole_squares<true>(turned, rows);
    } else {
      Row turned[kBlock];
      transpose_whole_squares<false>(rows, turned);
      transpose_within_squares<false>(turned, rows);
    }
  }

 private:
  static constexpr int64_t kAcross = kCount / kSide<T>;  // Squares.
  static constexpr int64_t kDown = kBlock / kSide<T>;

  // Packing also brings together the parts of a position's piece, from all the squares below.
  template <bool kPack>
  static HWY_INLINE void transpose_within_squares(const Row* from, Row* to) {
    using Squares = Shuffle<T, kCount, kSide<T>, kSide<T>>;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kDown; ++i) {
      if constexpr (kPack) {
        Squares::template transpose<true, 1, kDown>(from + i * kSide<T>, to + i);
      } else {
        Squares::template transpose<true, kDown, 1>(from + i, to + i * kSide<T>);
      }
    }
  }

  // Turns [16, across] into [across, 16] or back, in units of 128 bits.
  template <bool kPack>
  static HWY_INLINE void transpose_whole_squares(const Row* from, Row* to) {
    using Units = Shuffle<uint64_t, 2 * kAcross, kAcross, 2 * kAcross, 2>;
    constexpr int64_t kGroups = kBlock / kAcross;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kGroups; ++i) {
      if constexpr (kAcross == 1) {
        to[i] = from[i];
      } else if constexpr (kPack) {
        Units::template transpose<false, 1, kGroups>(from + i * kAcross, to + i);
      } else {
        Units::template transpose<false, kGroups, 1>(from + i, to + i * kAcross);
      }
    }
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
