// Transposition of a vector's worth of short rows, of any odd length, with no lane wasted.
//
// With W lanes and rows of P elements, element p of row w is in lane (w P + p) mod W. As P is odd,
// the elements of a column are all in different lanes. So rotating each lane through the P vectors
// brings every column into one vector, and a single permutation then sorts it. The idea is
// Catanzaro, Keller and Garland's.
#if defined(FOOTHILL_KERNELS_BLOCKING_ODD_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_ODD_ROWS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_ODD_ROWS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_ODD_ROWS_INL_H_
#endif

#include <array>
#include <bit>

#include "kernels/common/simd-inl.h"

// It needs a permutation of bytes across the whole vector, and 32 registers.
#undef FOOTHILL_ODD_ROWS
#define FOOTHILL_ODD_ROWS (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// The longest that leaves registers to work with.
inline constexpr int64_t kLongestOddRow = 27;

constexpr int64_t inverse_modulo(int64_t value, int64_t modulus) {
  int64_t inverse = 1;
  while (inverse * value % modulus != 1) ++inverse;
  return inverse;
}

#if FOOTHILL_ODD_ROWS
// The rows lie in groups of 16, each contiguous. Column p is the vector at column(p).
template <class T, int64_t kLength>
class OddRows {
 public:
  template <class Column>
  static HWY_INLINE void to_columns(const T* rows, int64_t group_stride, const Column& column) {
    __m512i v[kLength] = {};
    for_each_part(rows, group_stride, [&](int64_t i, const T* at, __mmask16 words) HWY_ATTR {
      v[i] = _mm512_mask_loadu_epi32(v[i], words, at);
    });
    rotate<-1>(v);
    const auto* order = order_of<true>();
#pragma GCC unroll 32
    for (int64_t p = 0; p < kLength; ++p) {
      const int64_t i = vector_of(p);
      _mm512_storeu_si512(column(p),
                          _mm512_permutex2var_epi8(v[i], order[p], v[(i + kLength - 1) % kLength]));
    }
  }

  template <class Column>
  static HWY_INLINE void from_columns(T* rows, int64_t group_stride, const Column& column) {
    __m512i v[kLength];
    const auto* order = order_of<false>();
    const __m512i first = _mm512_loadu_si512(column(0));
    __m512i next = first;
#pragma GCC unroll 32
    for (int64_t i = 0; i < kLength; ++i) {
      const __m512i own = next;
      next = i + 1 < kLength ? _mm512_loadu_si512(column(column_of(i + 1))) : first;
      v[i] = _mm512_permutex2var_epi8(own, order[i], next);
    }
    rotate<1>(v);
    for_each_part(rows, group_stride, [&](int64_t i, T* at, __mmask16 words) HWY_ATTR {
      _mm512_mask_storeu_epi32(at, words, v[i]);
    });
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kCount = 64 / kSize;
  static constexpr int64_t kTurn = inverse_modulo(kCount, kLength);
  static constexpr int64_t kRounds = std::bit_width(uint64_t{kLength - 1});

  // Where column p is once lane t has been rotated by as many places as vector_of(t).
  static constexpr int64_t vector_of(int64_t p) { return p * kTurn % kLength; }
  static constexpr int64_t column_of(int64_t vector) { return vector * kCount % kLength; }

  // Calls visit(vector, address of its lane 0, mask of words) for each group's part of each vector.
  template <class Pointer, class Visit>
  static HWY_INLINE void for_each_part(Pointer rows, int64_t group_stride, const Visit& visit) {
    constexpr int64_t kWords = 4 * kLength * kSize;  // In a group.
#pragma GCC unroll 4
    for (int64_t start = 0; start < 16 * kLength; start += kWords, rows += group_stride) {
#pragma GCC unroll 32
      for (int64_t i = start / 16; i * 16 < start + kWords; ++i) {
        const int64_t first = HWY_MAX(start - i * 16, 0);
        const int64_t end = HWY_MIN(start + kWords - i * 16, 16);
        visit(i, rows + (i * 16 - start) * 4 / kSize, (1U << end) - (1U << first));
      }
    }
  }

  // One round for each bit of the distance but the lowest, which the permutations see to. A round
  // follows the single cycle of its step.
  template <int64_t kDirection>
  static HWY_INLINE void rotate(__m512i (&v)[kLength]) {
    static constexpr auto kMoving = [] {
      std::array<uint64_t, kRounds> masks{};
      for (int64_t bit = 0; bit < 64 * kRounds; ++bit) {
        masks[bit / 64] |= uint64_t(vector_of(bit % 64 / kSize) >> bit / 64 & 1) << bit % 64;
      }
      return masks;
    }();
#pragma GCC unroll 8
    for (int64_t round = 1; round < kRounds; ++round) {
      const int64_t step = kLength + kDirection * (int64_t{1} << round);
      const __m512i first = v[0];
#pragma GCC unroll 32
      for (int64_t i = 0; i < kLength; ++i) {
        __m512i& to = v[i * step % kLength];
        to = _mm512_mask_mov_epi8(to, kMoving[round],
                                  i + 1 < kLength ? v[(i + 1) * step % kLength] : first);
      }
    }
  }

  // For each vector that a permutation makes, the byte that each of its own comes from. From 64 on,
  // that is in the neighbouring vector.
  template <bool kToColumns>
  static HWY_INLINE const __m512i* order_of() {
    alignas(64) static constexpr auto kIndices = [] {
      std::array<uint8_t, 64 * kLength> indices{};
      for (int64_t byte = 0; byte < 64 * kLength; ++byte) {
        const int64_t made = byte / 64;
        const int64_t lane = byte % 64 / kSize;
        const int64_t in_rows = kToColumns ? (lane * kLength + made) % kCount : lane;
        const int64_t moves = vector_of(in_rows) % 2;
        const int64_t p = column_of(made + moves) % kCount;
        const int64_t source =
            kToColumns ? in_rows : (lane + kCount - p) * inverse_modulo(kLength, kCount) % kCount;
        indices[byte] = static_cast<uint8_t>(moves * 64 + source * kSize + byte % kSize);
      }
      return indices;
    }();
    const auto* indices = reinterpret_cast<const __m512i*>(kIndices.data());
    asm volatile("" : "+r"(indices));  // Or the compiler loads them before a loop, and spills them.
    return indices;
  }
};
#endif

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
