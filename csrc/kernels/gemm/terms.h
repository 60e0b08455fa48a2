// Floating-point products on the matrix unit, where uses_amx() holds.
//
// The unit multiplies only bfloat16, so each value is split into *terms*: one, two or three
// bfloat16 numbers whose sum it is. Term i is at most 2^(-8i) of the value. The products of terms i
// and j are exact, and are left out only where i + j > 2. That needs a float32 operand, and costs a
// product at most 2^-23 of itself.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/common/isa.h"
#include "kernels/gemm/matrix.h"

namespace foothill::kernels {

inline constexpr int64_t kSquareDepth = 2 * kAmxSide;
inline constexpr int64_t kSquareWords = kAmxSide * kAmxSide;
inline constexpr int64_t kTermBlockSide = 2 * kAmxSide;

constexpr int64_t terms_of(Precision precision) {
  return precision == Precision::kFloat32 ? 3 : precision == Precision::kFloat16 ? 2 : 1;
}

constexpr int64_t term_products(int64_t left, int64_t right) {
  int64_t products = 0;
  for (int64_t i = 0; i < left; ++i) products += std::min(right, 3 - i);
  return products;
}

// A band is kAmxSide rows of the left operand or columns of the right, as squares of pairs in the
// order [step of depth][term]. What lies beyond the operand is zero.
template <class Word>
struct Bands {
  Word* data;
  int64_t terms;
  int64_t stride;

  Bands from(int64_t line, int64_t k) const {
    return {data + line / kAmxSide * stride + k / kSquareDepth * terms * kSquareWords, terms,
            stride};
  }

  operator Bands<const float>() const
    requires(!std::is_const_v<Word>)
  {
    return {data, terms, stride};
  }
};

constexpr int64_t term_band_words(int64_t depth, int64_t terms) {
  return divide_up(depth, kSquareDepth) * terms * kSquareWords;
}

// Bounds on the values other than zero. Infinity stands for NaN too.
struct Magnitudes {
  float smallest = std::numeric_limits<float>::infinity();
  float largest = 0;

  void include(const Magnitudes& other) {
    smallest = std::min(smallest, other.smallest);
    largest = std::max(largest, other.largest);
  }
};

// The unit reads and writes subnormal numbers as zero. It meets none if the last bit of every value
// and product is normal. Infinity cannot be split, and a first term may be rounded up.
inline bool unit_can_multiply(const Magnitudes& a, int64_t a_terms, const Magnitudes& b,
                              int64_t b_terms) {
  constexpr double kLastBit[] = {0, 0x1p-8, 0x1p-11, 0x1p-24};
  const double x = a.smallest * kLastBit[a_terms];
  const double y = b.smallest * kLastBit[b_terms];
  const double largest = std::max(a.largest, 1.0F) * double{std::max(b.largest, 1.0F)};
  return std::min({x, y, x * y}) >= 0x1p-126 && (a_terms + b_terms == 2 || largest < 0x1p127);
}

enum class Side { kLeft, kRight };

// `from` is [lines][depth] for either side, and has a stride of 1. Its values fit `to.terms` terms.
Magnitudes pack_terms(const InputMatrix& from, int64_t lines, int64_t depth, Side side,
                      const Bands<float>& to);

// For at most kTermBlockSide rows. It reads and writes whole squares of sums.
struct TermProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Bands<const float> a;
  Bands<const float> b;
  float* sums;
  int64_t sums_stride;
  bool accumulate;
  // Optional, for whole vectors of half precision: rows that take the results in place of `sums`.
  OutputMatrix rounded = {};
};

// Only while a MatrixUnit lives on the calling thread.
void multiply_terms(const TermProduct& product);

}  // namespace foothill::kernels
