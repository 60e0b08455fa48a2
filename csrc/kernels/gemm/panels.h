// The layouts that matmul() packs its operands into, and the routines that consume them.
// Outside this folder, only attention's streaming and the direct convolution use them.
//
// Packed memory is made of 32-bit words. A word is one float32, or a *pair*: two bfloat16 that are
// neighbours in depth, as the processor's bfloat16 dot product takes them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/gemm/matrix.h"

namespace foothill::kernels {

inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMaxStreamRows = 4;

struct TileGeometry {
  int64_t lanes;
  int64_t panel_width;
  bool has_pairs;  // The bfloat16 dot product exists, and is quicker than two multiply-adds.
};

TileGeometry tile_geometry();

// Word (r, c) is at data[c / width * panel_stride + r * row_stride + c % width], where width is
// the panel width. So a panel_stride equal to that width describes plain rows.
template <class Word>
struct Panels {
  Word* data;
  int64_t row_stride;
  int64_t panel_stride;
};

// Each of these packs the first rows and columns of a matrix, and pads to whole vectors with zeros.
void pack_floats(const InputMatrix& from, int64_t rows, int64_t columns, const Panels<float>& to);

// The matrix has a stride of 1, and bfloat16 values, which may have been widened to float32.
// Returns its smallest magnitude other than zero.
enum class Paired { kRows, kColumns };
float pack_pairs(const InputMatrix& from, int64_t rows, int64_t columns, Paired paired,
                 const Panels<float>& to);

// Some rows of the left operand, and the sums that they contribute to.
struct Strip {
  int64_t rows;
  int64_t depth;  // In words.
  int64_t columns;
  const float* a;
  int64_t a_stride;
  float* sums;  // Written in whole vectors.
  int64_t sums_stride;
  bool accumulate;
  // The rows of `b` lie in memory as plain rows, too many for the hardware to foresee.
  bool fetches_b = false;
  // Only with Arithmetic::kPairs: rows that take the results in place of `sums`.
  BFloat16* rounded = nullptr;
  int64_t rounded_stride = 0;
  // Both or neither: where each row of `a`, and of a panel of `b`, starts. Strides are then unused.
  const int32_t* a_rows = nullptr;
  const int32_t* b_rows = nullptr;
};

enum class Arithmetic {
  kFloats,
  kPairs,
  kWidenedPairs,  // Slower, but keeps the subnormal numbers that the dot product flushes.
};

// The dot product reads and writes subnormal numbers as zero. It meets none if every product is at
// least 2^-110: with at most 16 bits each, all their sums are then multiples of 2^-126.
inline Arithmetic pair_arithmetic(float smallest_a, float smallest_b) {
  const bool normal = std::min(smallest_a, smallest_b) >= std::numeric_limits<float>::min();
  return normal && smallest_a * smallest_b >= 0x1p-110F ? Arithmetic::kPairs
                                                        : Arithmetic::kWidenedPairs;
}

void multiply_panels(const Strip& strip, const Panels<const float>& b, Arithmetic arithmetic);

// For up to kMaxStreamRows rows, which would not repay packing. One stride of `b` must be 1, and
// the rows of `strip.a` padded with zeros to whole vectors.
void multiply_unpacked(const Strip& strip, const InputMatrix& b);

}  // namespace foothill::kernels
