// Floating-point GEMM on AMX by bf16x3 splitting: the packed layout and the micro-kernel.
//
// AMX multiplies only bfloat16, so each value is written as a sum of *splits*: one for bfloat16,
// two for float16 and three for float32. Split i is at most 2^(-8i) of the value. The product of
// splits i and j is exact, and is left out only where i + j > 2. That needs a float32 operand, and
// costs a product at most 2^-23 of itself.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/amx/scope.h"
#include "kernels/gemm/matmul.h"

namespace foothill::kernels {

inline constexpr int64_t kAmxK = 2 * kAmxRows;  // The K of one tdpbf16ps.
inline constexpr int64_t kAmxTileWords = kAmxRows * kAmxRows;
inline constexpr int64_t kAmxMR = 2 * kAmxRows;
inline constexpr int64_t kAmxNR = 2 * kAmxRows;

constexpr int64_t bf16_splits(Precision precision) {
  return precision == Precision::kFloat32 ? 3 : precision == Precision::kFloat16 ? 2 : 1;
}

constexpr int64_t split_products(int64_t left, int64_t right) {
  int64_t products = 0;
  for (int64_t i = 0; i < left; ++i) products += std::min(right, 3 - i);
  return products;
}

// A panel is kAmxRows *lines*: rows of A or columns of B. Its tiles are in the order
// [k / kAmxK][split], and padded with zeros.
template <class Word>
struct AmxPanels {
  Word* data;
  int64_t splits;
  int64_t stride;

  AmxPanels from(int64_t line, int64_t k) const {
    return {data + line / kAmxRows * stride + k / kAmxK * splits * kAmxTileWords, splits, stride};
  }

  operator AmxPanels<const float>() const
    requires(!std::is_const_v<Word>)
  {
    return {data, splits, stride};
  }
};

constexpr int64_t amx_panel_words(int64_t kc, int64_t splits) {
  return divide_up(kc, kAmxK) * splits * kAmxTileWords;
}

// AMX reads and writes subnormal numbers as zero. It meets none if the last bit of every value
// and product is normal. Infinity cannot be split, and a first split may be rounded up.
inline bool amx_can_multiply(const Magnitudes& a, int64_t a_splits, const Magnitudes& b,
                             int64_t b_splits) {
  constexpr double kLastBit[] = {0, 0x1p-8, 0x1p-11, 0x1p-24};
  const double x = a.smallest * kLastBit[a_splits];
  const double y = b.smallest * kLastBit[b_splits];
  const double largest = std::max(a.largest, 1.0F) * double{std::max(b.largest, 1.0F)};
  return std::min({x, y, x * y}) >= 0x1p-126 && (a_splits + b_splits == 2 || largest < 0x1p127);
}

enum class Side { kA, kB };

// `from` is [lines][kc] for either side, and has a stride of 1. Its values fit `to.splits` splits.
Magnitudes pack_splits(const InputMatrix& from, int64_t lines, int64_t kc, Side side,
                       const AmxPanels<float>& to);

// As KernelArgs, for M <= kAmxMR. C is read and written in whole tiles.
struct AmxKernelArgs {
  int64_t m;
  int64_t k;
  int64_t n;
  AmxPanels<const float> a;
  AmxPanels<const float> b;
  float* c;
  int64_t ldc;
  bool accumulate;
  // Optional, for whole vectors of half precision: the results are stored here, and not in `c`.
  OutputMatrix rounded = {};
};

// Only while an AmxScope lives on the calling thread.
void run_amx_microkernel(const AmxKernelArgs& product);

}  // namespace foothill::kernels
