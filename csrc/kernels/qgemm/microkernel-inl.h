// The MR x NR int8 micro-kernel, C = A B in exact int32, and the packing of A. Matmul, im2col
// convolution and Winograd's convolution share it.
//
// K is counted in *words*: the KR values that one 32-bit lane multiplies and adds in one step. With
// VNNI (vpdpbusd) KR is four bytes. Elsewhere it is two int16 (vpmaddwd), since vpmaddubsw
// saturates. VNNI needs one operand unsigned, so B is stored plus 128, and each row of C starts
// from a *compensation* of -128 times the sum of its row of A. Arithmetic is modulo 2^32, so that
// is exact even where sums wrap. K is not blocked.
#if defined(FOOTHILL_KERNELS_QGEMM_MICROKERNEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QGEMM_MICROKERNEL_INL_H_
#undef FOOTHILL_KERNELS_QGEMM_MICROKERNEL_INL_H_
#else
#define FOOTHILL_KERNELS_QGEMM_MICROKERNEL_INL_H_
#endif

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

#include "kernels/quantize/lanes-inl.h"

#undef FOOTHILL_VNNI
#define FOOTHILL_VNNI (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

inline constexpr bool kVnni = FOOTHILL_VNNI;
inline constexpr int64_t kKR = kVnni ? 4 : 2;

// The accumulators fill three quarters of the vector registers.
inline constexpr int kMR = kLanes == 16 ? 8 : 6;
inline constexpr int kNRVectors = kLanes == 16 ? 3 : 2;
inline constexpr int64_t kNR = kNRVectors * kLanes;

// MR x NC sums wait for the epilogue in the L1 cache, and the K x NC block of B stays in L2.
inline constexpr int64_t kMaxNC = 384;
inline constexpr int64_t kBlockBytesOfB = 192 << 10;

// A word of B whose values are still one byte each, to be widened as they are loaded.
using NarrowWord = std::conditional_t<kVnni, int32_t, int16_t>;

HWY_INLINE Words load_b(const int32_t* words) {
  return hn::LoadU(WordTag(), words);
}

HWY_INLINE Words load_b(const int16_t* words) {
#if HWY_TARGET == HWY_SCALAR
  return splat_word((*words & 0xFF) | (*words & 0xFF00) << 8);
#else
  const hn::Repartition<int16_t, WordTag> d16;
  const auto* bytes = reinterpret_cast<const uint8_t*>(words);
  return hn::BitCast(WordTag(),
                     hn::PromoteTo(d16, hn::LoadU(hn::Rebind<uint8_t, decltype(d16)>(), bytes)));
#endif
}

// sum += the dot product of the words of b and a, in each lane. In assembly on x86, because older
// Highway has no VNNI, and because GCC otherwise starts many products at once and spills the sums.
HWY_INLINE void add_dot_product(Words& sum, Words b, Words a) {
#if FOOTHILL_VNNI
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "v"(a.raw));
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  decltype(sum.raw) product;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum.raw), "=&v"(product)
      : "v"(b.raw), "v"(a.raw));
#elif HWY_TARGET == HWY_SCALAR
  const int32_t x = hn::GetLane(b);
  const int32_t y = hn::GetLane(a);
  const int32_t pair = static_cast<int16_t>(x) * static_cast<int16_t>(y) + (x >> 16) * (y >> 16);
  sum = hn::Add(sum, splat_word(pair));
#else
  const WordTag d;
  const hn::Repartition<int16_t, WordTag> d16;
  Words second = hn::Zero(d);
  const Words first = hn::ReorderWidenMulAccumulate(d, hn::BitCast(d16, b), hn::BitCast(d16, a),
                                                    hn::Zero(d), second);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#endif
}

// A word of A from `count` values that lie `step` apart, padded with zeros.
HWY_INLINE int32_t word_of_a(const int8_t* from, int64_t step, int64_t count) {
  using Value = std::conditional_t<kVnni, int8_t, int16_t>;
  Value values[kKR] = {};
  for (int64_t i = 0; i < count; ++i) values[i] = Value{from[i * step]};
  int32_t word = 0;
  std::memcpy(&word, values, sizeof(word));
  return word;
}

HWY_INLINE int32_t compensation_of(const int8_t* row, int64_t k) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < k; ++i) sum += row[i];
  return static_cast<int32_t>(0 - 128 * sum);
}

// A micro-panel of A is [1 + K words][MR]. Its first line holds the compensations.
constexpr int64_t a_panel_words(int64_t k_words) {
  return (1 + k_words) * kMR;
}

// Packs up to MR rows of [channels][taps] values as [taps][channels], each tap padded with zeros to
// whole words. A plain matrix has one tap.
inline void pack_a_panel(const int8_t* from, int64_t rows, int64_t channels, int64_t taps,
                         int32_t* HWY_RESTRICT panel) {
  if (rows < kMR) std::fill_n(panel, a_panel_words(divide_up(channels, kKR) * taps), 0);
  for (int64_t row = 0; row < rows; ++row, from += channels * taps) {
    panel[row] = compensation_of(from, channels * taps);
    int32_t* to = panel + kMR + row;
    const auto pack = [&](const int8_t* first, int64_t step, int64_t count) HWY_ATTR {
      *to = word_of_a(first, step, count);
      to += kMR;
    };
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t c = 0;
      for (; taps == 1 && c + kKR <= channels; c += kKR) pack(from + c, 1, kKR);
      for (; c + kKR <= channels; c += kKR) pack(from + c * taps + tap, taps, kKR);
      if (c < channels) pack(from + c * taps + tap, taps, channels - c);
    }
  }
}

// A micro-panel of B is [K words][NR]. Calls epilogue(row, column, sums) on each vector of C.
template <int kRows, int kVectors, class Word, class Epilogue>
HWY_INLINE void microkernel(const int32_t* a, const Word* b, int64_t k_words,
                            const Epilogue& epilogue) {
  Words c[kRows][kVectors];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) c[r][v] = splat_word(a[r]);
  }
  HWY_UNROLL(2)
  for (const Word* end = b + k_words * kNR; b != end; b += kNR) {
    a += kMR;
    Words columns[kVectors];
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) columns[v] = load_b(b + v * kLanes);
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const Words row = splat_word(a[r]);
      HWY_UNROLL(3)
      for (int v = 0; v < kVectors; ++v) add_dot_product(c[r][v], columns[v], row);
    }
  }
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) epilogue(r, v * kLanes, c[r][v]);
  }
}

template <int kRows, int kVectors, class Word>
HWY_NOINLINE void multiply_and_store(const int32_t* a, const Word* b, int64_t k_words,
                                     int32_t* HWY_RESTRICT sums) {
  microkernel<kRows, kVectors>(a, b, k_words, [sums](int row, int64_t column, Words sum) HWY_ATTR {
    hn::Store(sum, WordTag(), sums + row * kMaxNC + column);
  });
}

// MR x NC sums. Epilogues load whole vectors from any column, hence the spare one.
struct BlockSums {
  HWY_ALIGN int32_t values[kMR * kMaxNC + kLanes] = {};

  const int32_t* row(int64_t index) const { return values + index * kMaxNC; }
};

// The loop round the micro-kernel: `rows` rows of one micro-panel of A, by `columns` columns in
// consecutive micro-panels of B. The rows of `sums` are kMaxNC apart.
template <int kRows = kMR, class Word>
void multiply_block(const int32_t* a, int64_t rows, const Word* b, int64_t columns, int64_t k_words,
                    int32_t* sums) {
  if constexpr (kRows > 1) {
    constexpr int kFewer = kRows > 4 ? 4 : kRows / 2;
    if (rows <= kFewer) return multiply_block<kFewer>(a, rows, b, columns, k_words, sums);
  }
  for (int64_t first = 0; first < columns; first += kNR) {
    const int64_t vectors = divide_up(columns - first, kLanes);
    const auto multiply = vectors == 1   ? multiply_and_store<kRows, 1, Word>
                          : vectors == 2 ? multiply_and_store<kRows, 2, Word>
                                         : multiply_and_store<kRows, kNRVectors, Word>;
    multiply(a, b + first * k_words, k_words, sums + first);
  }
}

template <class Word>
int64_t choose_nc(int64_t k_words) {
  const int64_t panel_bytes = std::max<int64_t>(k_words, 1) * kNR * int64_t{sizeof(Word)};
  return std::clamp(kBlockBytesOfB / panel_bytes * kNR, kNR, kMaxNC);
}

inline hwy::AlignedFreeUniquePtr<int32_t[]> scratch_words(int64_t count) {
  auto words = hwy::AllocateAligned<int32_t>(std::max<int64_t>(count, 1));
  if (!words) throw std::bad_alloc();
  return words;
}

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
