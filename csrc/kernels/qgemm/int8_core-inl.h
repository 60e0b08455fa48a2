// The exact int8 product of matmul, and of convolution where int8_flips-inl.h does not serve:
// sums = rows x columns, in int32.
//
// Depth is counted in words, each the 32 bits that one lane multiplies and adds in one step. With
// VNNI a word is four bytes. Elsewhere it is two int16, since the byte product of AVX2 saturates.
// VNNI wants one side unsigned, so columns are stored plus 128 and each row starts from -128 times
// its own sum. Arithmetic is modulo 2^32, so that correction is exact even where sums wrap.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_CORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_CORE_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_CORE_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_CORE_INL_H_
#endif

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

#include "kernels/quantize/codes-inl.h"

#undef FOOTHILL_VNNI
#define FOOTHILL_VNNI (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

inline constexpr bool kVnni = FOOTHILL_VNNI;
inline constexpr int64_t kPerWord = kVnni ? 4 : 2;

// A tile of sums fills three quarters of the vector registers.
inline constexpr int kTileRows = kLanes == 16 ? 8 : 6;
inline constexpr int kTileVectors = kLanes == 16 ? 3 : 2;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A strip is a run of tiles side by side. Its sums wait for the output stage in the first-level
// cache, and its columns serve every row from the second-level cache.
inline constexpr int64_t kStripColumns = 384;
inline constexpr int64_t kBlockBytes = 192 << 10;

// A word whose values are still one byte each.
using NarrowWord = std::conditional_t<kVnni, int32_t, int16_t>;

HWY_INLINE Words load_columns(const int32_t* words) {
  return hn::LoadU(WordTag(), words);
}

HWY_INLINE Words load_columns(const int16_t* words) {
#if HWY_TARGET == HWY_SCALAR
  return splat_word((*words & 0xFF) | (*words & 0xFF00) << 8);
#else
  const hn::Repartition<int16_t, WordTag> d16;
  const auto* bytes = reinterpret_cast<const uint8_t*>(words);
  return hn::BitCast(WordTag(),
                     hn::PromoteTo(d16, hn::LoadU(hn::Rebind<uint8_t, decltype(d16)>(), bytes)));
#endif
}

// sum + the products of the int16 halves of each lane.
HWY_INLINE Words add_pair_products(Words sum, Words a, Words b) {
#if HWY_TARGET == HWY_SCALAR
  const int32_t x = hn::GetLane(a);
  const int32_t y = hn::GetLane(b);
  const int32_t pair = static_cast<int16_t>(x) * static_cast<int16_t>(y) + (x >> 16) * (y >> 16);
  return hn::Add(sum, splat_word(pair));
#else
  const WordTag d;
  const hn::Repartition<int16_t, WordTag> d16;
  Words second = hn::Zero(d);
  const Words first = hn::ReorderWidenMulAccumulate(d, hn::BitCast(d16, a), hn::BitCast(d16, b),
                                                    hn::Zero(d), second);
  return hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#endif
}

// In assembly on x86, because older Highway has no VNNI product, and because GCC otherwise starts
// many products at once and spills the sums.
template <class V>
HWY_INLINE void accumulate(V& sum, V columns, V row) {
#if FOOTHILL_VNNI
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(columns.raw), "v"(row.raw));
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  decltype(sum.raw) product;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum.raw), "=&v"(product)
      : "v"(columns.raw), "v"(row.raw));
#else
  sum = add_pair_products(sum, columns, row);
#endif
}

// A row panel is [1 + depth][kTileRows] words, of which the first are the rows' starting values.
// It ends with room to load its last step as a vector of eight.
constexpr int64_t panel_words(int64_t depth) {
  return (1 + depth) * kTileRows + (8 - kTileRows);
}

// Packs up to kTileRows rows of [channels][taps] values as [taps][channels], each tap padded with
// zeros to whole words.
inline void pack_panel(const int8_t* from, int64_t rows, int64_t channels, int64_t taps,
                       int32_t* HWY_RESTRICT panel) {
  using Value = std::conditional_t<kVnni, int8_t, int16_t>;
  const int64_t words = divide_up(channels, kPerWord);
  if (rows < kTileRows) std::fill_n(panel, panel_words(words * taps), 0);
  for (int64_t row = 0; row < rows; ++row, from += channels * taps) {
    uint32_t sum = 0;
    for (int64_t i = 0; i < channels * taps; ++i) sum += from[i];
    panel[row] = static_cast<int32_t>(0 - 128 * sum);
    int32_t* to = panel + kTileRows + row;
    const auto pack = [&](const int8_t* first, int64_t step, int64_t count) {
      Value word[kPerWord] = {};
      for (int64_t i = 0; i < count; ++i) word[i] = Value{first[i * step]};
      std::memcpy(to, word, sizeof(word));
      to += kTileRows;
    };
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t c = 0;
      for (; taps == 1 && c + kPerWord <= channels; c += kPerWord) pack(from + c, 1, kPerWord);
      for (; c + kPerWord <= channels; c += kPerWord) pack(from + c * taps + tap, taps, kPerWord);
      if (c < channels) pack(from + c * taps + tap, taps, channels - c);
    }
  }
}

// A column panel is [depth][kTileColumns] words. Calls finish(row, column, sums) on each vector.
template <int kRows, int kVectors, class Word, class Finish>
HWY_INLINE void multiply_tile(const int32_t* panel, const Word* columns, int64_t depth,
                              const Finish& finish) {
  Words tile[kRows][kVectors];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) tile[r][v] = splat_word(panel[r]);
  }
  HWY_UNROLL(2)
  for (const Word* end = columns + depth * kTileColumns; columns != end; columns += kTileColumns) {
    panel += kTileRows;
    Words column[kVectors];
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) column[v] = load_columns(columns + v * kLanes);
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const Words row = splat_word(panel[r]);
      HWY_UNROLL(3)
      for (int v = 0; v < kVectors; ++v) accumulate(tile[r][v], column[v], row);
    }
  }
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(3)
    for (int v = 0; v < kVectors; ++v) finish(r, v * kLanes, tile[r][v]);
  }
}

template <int kRows, int kVectors, class Word>
HWY_NOINLINE void store_tile(const int32_t* panel, const Word* columns, int64_t depth,
                             int32_t* HWY_RESTRICT sums) {
  multiply_tile<kRows, kVectors>(panel, columns, depth,
                                 [sums](int row, int64_t column, Words sum) HWY_ATTR {
                                   hn::Store(sum, WordTag(), sums + row * kStripColumns + column);
                                 });
}

// A few columns, with the rows along the lanes instead: for those that would leave most of a vector
// idle. Several steps go at once, so that each product need not wait for the one before.
template <int kCount, class D = hn::CappedTag<int32_t, 8>>
HWY_NOINLINE void multiply_columns(const int32_t* panel, const int32_t* columns, int64_t depth,
                                   int32_t* HWY_RESTRICT sums) {
  const D d;
  constexpr int kSteps = kCount == 1 ? 4 : 2;
  hn::Vec<D> totals[kSteps][kCount];
  for (int i = 0; i < kSteps; ++i) {
    for (auto& total : totals[i]) total = i == 0 ? hn::LoadU(d, panel) : hn::Zero(d);
  }
  const auto add = [&](int64_t k, auto& step) HWY_ATTR {
    const auto rows = hn::LoadU(d, panel + (k + 1) * kTileRows);
    HWY_UNROLL(4)
    for (int c = 0; c < kCount; ++c) {
      accumulate(step[c], hn::Set(d, columns[k * kTileColumns + c]), rows);
    }
  };
  int64_t k = 0;
  for (; k + kSteps <= depth; k += kSteps) {
    HWY_UNROLL(4)
    for (int i = 0; i < kSteps; ++i) add(k + i, totals[i]);
  }
  for (; k < depth; ++k) add(k, totals[0]);
  HWY_UNROLL(4)
  for (int c = 0; c < kCount; ++c) {
    auto total = totals[0][c];
    for (int i = 1; i < kSteps; ++i) total = hn::Add(total, totals[i][c]);
    HWY_ALIGN int32_t lanes[8];
    hn::Store(total, d, lanes);
    for (int r = 0; r < kTileRows; ++r) sums[r * kStripColumns + c] = lanes[r];
  }
}

// The output stages read whole vectors from any column, hence the spare one.
struct StripSums {
  HWY_ALIGN int32_t values[kTileRows * kStripColumns + kLanes] = {};

  const int32_t* row(int64_t index) const { return values + index * kStripColumns; }
};

// Multiplies `rows` rows of one panel by `count` columns, which lie in consecutive panels. The
// rows of `sums` are kStripColumns apart.
template <int kRows = kTileRows, class Word>
void multiply_strip(const int32_t* panel, int64_t rows, const Word* columns, int64_t count,
                    int64_t depth, int32_t* sums) {
  if constexpr (kRows > 1) {
    constexpr int kFewer = kRows > 4 ? 4 : kRows / 2;
    if (rows <= kFewer) {
      return multiply_strip<kFewer>(panel, rows, columns, count, depth, sums);
    }
  }
  constexpr bool kSetsFewAside = kLanes >= 8 && kRows == kTileRows && std::is_same_v<Word, int32_t>;
  const int64_t few = kSetsFewAside && count % kLanes <= kLanes / 4 ? count % kLanes : 0;
  const int64_t tiled = count - few;
  for (int64_t first = 0; first < tiled; first += kTileColumns) {
    const int64_t vectors = divide_up(tiled - first, kLanes);
    const auto multiply = vectors == 1   ? store_tile<kRows, 1, Word>
                          : vectors == 2 ? store_tile<kRows, 2, Word>
                                         : store_tile<kRows, kTileVectors, Word>;
    multiply(panel, columns + first * depth, depth, sums + first);
  }
  // These come last, when the panel is in the cache: they have too little work to hide its loading.
  if constexpr (kSetsFewAside) {
    if (few == 0) return;
    const auto multiply = few == 1   ? multiply_columns<1>
                          : few == 2 ? multiply_columns<2>
                          : few == 3 ? multiply_columns<3>
                                     : multiply_columns<4>;
    const int64_t within = tiled % kTileColumns;
    multiply(panel, columns + (tiled - within) * depth + within, depth, sums + tiled);
  }
}

inline hwy::AlignedFreeUniquePtr<int32_t[]> scratch_words(int64_t count) {
  auto words = hwy::AllocateAligned<int32_t>(std::max<int64_t>(count, 1));
  if (!words) throw std::bad_alloc();
  return words;
}

// The widest strip whose columns fit the second-level cache.
template <class Word>
int64_t strip_width(int64_t depth) {
  const int64_t tile_bytes = std::max<int64_t>(depth, 1) * kTileColumns * int64_t{sizeof(Word)};
  return std::clamp(kBlockBytes / tile_bytes * kTileColumns, kTileColumns, kStripColumns);
}

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
