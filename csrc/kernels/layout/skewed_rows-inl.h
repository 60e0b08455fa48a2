// The transposition of odd_rows-inl.h within each 128-bit block, which any instruction set can do.
//
// A block has W lanes, and its W rows of P elements fill P vectors. Order them so that the q-th is
// the vector v with v W = q mod P. Then lane t of the (p - t)-th holds an element of column p, so
// delaying each lane by its number gathers the columns. That takes a blend for each bit of t, and a
// shuffle to sort the lanes.
#if defined(FOOTHILL_KERNELS_BLOCKING_SKEWED_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_SKEWED_ROWS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_SKEWED_ROWS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_SKEWED_ROWS_INL_H_
#endif

#include <array>
#include <bit>

#include "kernels/layout/odd_rows-inl.h"
#include "kernels/layout/squares-inl.h"
#include "kernels/layout/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// Squares of four lanes waste little, and need no stage where a vector fills a cache line.
template <class T>
inline constexpr bool kSkews =
    FOOTHILL_ODD_ROWS ? false : kInVectors<T> && (sizeof(T) <= 2 || kWidth<T> < kBlock);

template <class T, int64_t kLength, bool kPack>
class SkewedRows;

#if HWY_TARGET != HWY_SCALAR
template <class T, int64_t kLength, bool kPack>
class SkewedRows {
 public:
  // Each block's rows are contiguous, at `offsets` from the first block's. Column p is the vector
  // at columns + p * kPitch, with its lanes out of order: see sort().
  template <int64_t kPitch>
  static HWY_INLINE void move(T* rows, BlockOffsets offsets, T* columns) {
    const D d;
    Vector delayed[kRounds + 1][kLength + kLanes];
    Vector unpacked[kLength];
    // The vectors pass through the rounds as a stream, so few of them are needed at a time.
#pragma GCC unroll 64
    for (int64_t q = 0; q < kLength + kLanes - 1; ++q) {
      // Unpacking goes through the sequence backwards, which undoes the delay.
      const int64_t p = kPack ? q % kLength : (kLength - q % kLength) % kLength;
      T* const in_rows = rows + p * kTurn % kLength * kLanes;
      T* const column = columns + p * kPitch;
      if (q >= kLength) {
        delayed[0][q] = delayed[0][q - kLength];
      } else {
        delayed[0][q] = kPack ? load_blocks(d, in_rows, offsets) : hn::LoadU(d, column);
      }
#pragma GCC unroll 4
      for (int64_t round = 0; round < kRounds; ++round) {
        const int64_t delay = kLanes / 2 >> round;
        if (q < kLanes - delay) break;
        delayed[round + 1][q] = alternate(delay, delayed[round][q - delay], delayed[round][q]);
      }
      if (q < kLanes - 1) continue;
      if constexpr (kPack) {
        hn::StoreU(delayed[kRounds][q], d, column);
      } else if constexpr (kJoinsBlocks) {
        unpacked[p * kTurn % kLength] = delayed[kRounds][q];
      } else {
        store_blocks(delayed[kRounds][q], d, in_rows, offsets);
      }
    }
    if constexpr (kJoinsBlocks) {
      store_half<false>(unpacked, rows);
      store_half<true>(unpacked, rows + offsets.second);
    }
  }

  // Packing moves element w of column p from lane (w P + p) mod W to lane w, and unpacking back.
  // This is apart from move(), so that it costs nothing: it runs while a copy waits for memory.
  static HWY_INLINE void sort(int64_t p, const T* from, T* to, int64_t count) {
    alignas(16) static constexpr auto kSources = [] {
      std::array<uint8_t, 16 * kLength> sources{};
      for (int64_t byte = 0; byte < 16 * kLength; ++byte) {
        const int64_t column = byte / 16;
        const int64_t sorted = byte % 16;
        const int64_t skewed = (sorted / kSize * kLength + column) % kLanes * kSize + byte % kSize;
        sources[16 * column + (kPack ? sorted : skewed)] =
            static_cast<uint8_t>(kPack ? skewed : sorted);
      }
      return sources;
    }();
    const hn::Repartition<uint8_t, D> bytes;
    const auto sources = hn::LoadDup128(bytes, kSources.data() + 16 * p);
#pragma GCC unroll 16
    for (int64_t i = 0; i < count; i += kWidth<T>) {
      const auto v = hn::BitCast(bytes, hn::LoadU(D(), from + i));
      hn::StoreU(hn::BitCast(D(), hn::TableLookupBytes(v, sources)), D(), to + i);
    }
  }

 private:
  using D = hn::CappedTag<T, kWidth<T>>;
  using Vector = hn::Vec<D>;

  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kLanes = kSide<T>;
  static constexpr int64_t kRounds = std::countr_zero(uint64_t{kLanes});
  static constexpr int64_t kTurn = inverse_modulo(kLanes, kLength);
  // Whole vectors in order are quicker to store than scattered blocks, if registers can hold them.
  static constexpr bool kJoinsBlocks = !kPack && kBlocks<D> == 2 && kLength < 16;

  template <bool kUpper>
  static HWY_INLINE void store_half(const Vector (&v)[kLength], T* rows) {
    const D d;
    const hn::Half<D> half;
#pragma GCC unroll 16
    for (int64_t i = 0; i + 1 < kLength; i += 2) {
      hn::StoreU(kUpper ? hn::ConcatUpperUpper(d, v[i + 1], v[i])
                        : hn::ConcatLowerLower(d, v[i + 1], v[i]),
                 d, rows + i * kLanes);
      asm volatile("" ::: "memory");  // Keeps the order.
    }
    const Vector last = v[kLength - 1];
    hn::StoreU(kUpper ? hn::UpperHalf(half, last) : hn::LowerHalf(half, last), half,
               rows + (kLength - 1) * kLanes);
  }

  template <class Unit>
  static HWY_INLINE Vector alternate(Vector odd, Vector even) {
    const hn::Repartition<Unit, D> units;
    return hn::BitCast(D(), hn::OddEven(hn::BitCast(units, odd), hn::BitCast(units, even)));
  }

  // Takes `lanes` from `even`, then as many from `odd`, and so on.
  static HWY_INLINE Vector alternate(int64_t lanes, Vector odd, Vector even) {
    if (lanes * kSize == 8) return alternate<uint64_t>(odd, even);
    if (lanes * kSize == 4) return alternate<uint32_t>(odd, even);
    if (lanes * kSize == 2) return alternate<uint16_t>(odd, even);
    return alternate<uint8_t>(odd, even);
  }
};
#endif

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
