// Batched matrix multiplication of float32, float16 and bfloat16, accumulating in float32.
//
// Either operand can come from a callback instead of memory, and the sums can go to one. That is
// how a convolution reads its image, or a quantised product its weights, with no full-size copy.
#pragma once

#include <cstdint>
#include <functional>
#include <variant>

#include "kernels/common/threads.h"
#include "kernels/gemm/matrix.h"
#include "kernels/gemm/terms.h"

namespace foothill::kernels {

// [batch, rows, depth] times [batch, depth, columns]. Any of them may be 0.
struct MatmulShape {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
};

// Callbacks run on several threads at once, and must not call matmul() themselves.
//
// A reader writes element (r, c) of a block of an operand to to[r * stride + c]. `to` is aligned
// to a vector, and each row has room for whole vectors; any padding written should be zero. Rows of
// the left operand have room for one vector more. Blocks of the right one have at most
// kMaxPanelWidth columns. A block may be read more than once.
using BlockReader = std::function<void(const Block& block, float* to, int64_t stride)>;

// A writer receives each finished sum exactly once, in rows that are readable a vector past their
// end.
using BlockWriter = std::function<void(const Block& block, const float* sums, int64_t stride)>;

inline constexpr int64_t kMaxPanelWidth = 64;

// A reader that promises values which `precision` holds exactly. Some processors multiply those
// faster.
struct NarrowReader {
  BlockReader read;
  Precision precision;
};

// For the right operand only: a reader of its transpose, which is read as a left operand would be.
struct TransposedReader {
  BlockReader read;
  Precision precision = Precision::kFloat32;
};

using Operand = std::variant<InputMatrix, BlockReader, NarrowReader, TransposedReader>;
using Result = std::variant<Destination, BlockWriter>;

// A right operand packed once, for products that would each pack it again: as float32 panels, or
// as the matrix unit's terms. It serves only the instruction set that was current when it was made.
class PackedMatrix {
 public:
  // `shape.rows` is ignored. A batch of 1 broadcasts.
  PackedMatrix(const MatmulShape& shape, const Operand& b, const Threads& threads = {});

  bool suits_current_isa() const;
  bool has_terms() const { return terms_ != 0; }
  const Magnitudes& magnitudes() const { return magnitudes_; }
  int64_t panel_stride() const { return panel_stride_; }

  // For both, `column` is the first of a panel.
  const float* panel(int64_t batch, int64_t row, int64_t column) const {
    return panels_.get() + batch * batch_stride_ + column / width_ * panel_stride_ + row * width_;
  }
  Bands<const float> bands(int64_t batch, int64_t row, int64_t column) const {
    return Bands<const float>{panel(batch, 0, column), terms_, panel_stride_}.from(0, row);
  }

 private:
  int64_t terms_;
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
