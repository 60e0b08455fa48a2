// Batched GEMM of float32, float16 and bfloat16, accumulating in float32.
//
// A or B can come from a callback instead of memory, and the accumulators can go to one. That is
// how a convolution fuses im2col into packing, and a quantised product its dequantisation.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <variant>

#include "kernels/common/threads.h"
#include "kernels/gemm/matrix.h"

namespace foothill::kernels {

// A is [batch, m, k] and B is [batch, k, n]. Any of them may be 0.
struct MatmulShape {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
};

// Callbacks run on several threads at once, and must not call matmul() themselves.
//
// A reader writes element (r, c) of a block of an operand to to[r * stride + c]. `to` is aligned
// to a vector, and each row has room for whole vectors; any padding written should be zero. Rows of
// A have room for one vector more. Blocks of B have at most kMaxNR columns. A block may be read
// more than once.
using BlockReader = std::function<void(const Block& block, float* to, int64_t stride)>;

// A writer receives each finished sum exactly once, in rows that are readable a vector past their
// end.
using BlockWriter = std::function<void(const Block& block, const float* sums, int64_t stride)>;

// The widest micro-tile of any instruction set.
inline constexpr int64_t kMaxNR = 64;

// Up to this M, a product is bound by reading B, and packing B would not pay.
inline constexpr int64_t kMaxGemvM = 4;

// A reader that promises values which `precision` holds exactly. Some processors multiply those
// faster.
struct NarrowReader {
  BlockReader read;
  Precision precision;
};

// For B only: a reader of its transpose, whose blocks are like those of A.
struct TransposedReader {
  BlockReader read;
  Precision precision = Precision::kFloat32;
};

using Operand = std::variant<InputMatrix, BlockReader, NarrowReader, TransposedReader>;
using Result = std::variant<Epilogue, BlockWriter>;

// The range of an operand's magnitudes, zero aside. Infinity stands for NaN too.
struct Magnitudes {
  float smallest = std::numeric_limits<float>::infinity();
  float largest = 0;

  void include(const Magnitudes& other) {
    smallest = std::min(smallest, other.smallest);
    largest = std::max(largest, other.largest);
  }
};

// B, prepacked for many products: as float32 panels, or as bfloat16 splits for AMX. It serves only
// the instruction set that was current when it was made.
class PackedMatrix {
 public:
  // `shape.m` is ignored. A batch of 1 broadcasts.
  PackedMatrix(const MatmulShape& shape, const Operand& b, const Threads& threads = {});

  bool suits_current_isa() const;
  int64_t amx_splits() const { return amx_splits_; }  // 0 for float32 panels.
  const Magnitudes& magnitudes() const { return magnitudes_; }
  int64_t panel_stride() const { return panel_stride_; }

  // `column` is the first of a panel.
  const float* panel(int64_t batch, int64_t row, int64_t column) const {
    return panels_.get() + batch * batch_stride_ + column / width_ * panel_stride_ + row * width_;
  }

 private:
  int64_t amx_splits_;
  int64_t width_;
  int64_t panel_stride_;
  int64_t batch_stride_;
  AlignedFloats panels_;
  Magnitudes magnitudes_;
};

// The result must not overlap an operand. With the default `threads` it all runs on the calling
// thread, and allocates nothing after that thread's first call.
void matmul(const MatmulShape& shape, const Operand& a, const Operand& b, const Result& result,
            const Threads& threads = {});
void matmul(const MatmulShape& shape, const Operand& a, const Operand& b,
            const PackedMatrix& packed_b, const Result& result, const Threads& threads = {});

}  // namespace foothill::kernels
