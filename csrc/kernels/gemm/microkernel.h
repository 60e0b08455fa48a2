// The packed layout of B, the packing routines, and the two inner kernels: the MR x NR micro-kernel
// and GEMV.
//
// Packed memory is counted in 32-bit *words*. A word is one float32, or a *pair* of bfloat16 that
// are adjacent in K, as vdpbf16ps takes them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "kernels/gemm/matrix.h"

namespace foothill::kernels {

// Six rows are few enough to address in place, so a float32 A is never packed.
inline constexpr int64_t kMR = 6;

struct MicrokernelInfo {
  int64_t lanes;
  int64_t nr;
  bool has_dpbf16;  // vdpbf16ps exists, and is faster than two FMAs.
};

MicrokernelInfo microkernel_info();

// Panels of NR columns: word (r, c) is at data[c / NR * panel_stride + r * row_stride + c % NR].
// So a panel_stride of NR describes a plain row-major matrix.
template <class Word>
struct Panels {
  Word* data;
  int64_t row_stride;
  int64_t panel_stride;
};

// Both pack the top left corner of a matrix, and pad to whole vectors with zeros.
void pack_floats(const InputMatrix& from, int64_t rows, int64_t columns, const Panels<float>& to);

// The matrix has a stride of 1, and bfloat16 values, which may have been widened to float32. K runs
// along the `paired` axis. Returns the smallest magnitude other than zero.
enum class Paired { kRows, kColumns };
float pack_pairs(const InputMatrix& from, int64_t rows, int64_t columns, Paired paired,
                 const Panels<float>& to);

// C = A B, or C += A B, for row-major A and C.
struct KernelArgs {
  int64_t m;
  int64_t k;  // In words.
  int64_t n;
  const float* a;
  int64_t lda;
  float* c;  // Written in whole vectors.
  int64_t ldc;
  bool accumulate;
  // Only with Arithmetic::kDpbf16: the results are rounded and stored here, and not in `c`.
  BFloat16* rounded = nullptr;
  int64_t rounded_stride = 0;
};

enum class Arithmetic {
  kFma,
  kDpbf16,
  kEmulatedDpbf16,  // Two FMAs for each pair, which keep the subnormals that vdpbf16ps flushes.
};

// vdpbf16ps reads and writes subnormal numbers as zero. It meets none if every product is at least
// 2^-110: with at most 16 bits each, all their sums are then multiples of 2^-126.
inline Arithmetic pair_arithmetic(float smallest_a, float smallest_b) {
  const bool normal = std::min(smallest_a, smallest_b) >= std::numeric_limits<float>::min();
  return normal && smallest_a * smallest_b >= 0x1p-110F ? Arithmetic::kDpbf16
                                                        : Arithmetic::kEmulatedDpbf16;
}

// Runs the micro-kernel on every micro-tile of C.
void run_microkernel(const KernelArgs& args, const Panels<const float>& b, Arithmetic arithmetic);

// For M <= kMaxGemvM. One stride of B must be 1, and A's rows zero-padded to whole vectors.
void gemv(const KernelArgs& args, const InputMatrix& b);

}  // namespace foothill::kernels
