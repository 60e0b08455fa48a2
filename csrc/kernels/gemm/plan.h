// How one call of matmul() is cut into blocks and shared among threads. Private to this folder.
#pragma once

#include <cstdint>

#include "kernels/gemm/matmul.h"
#include "kernels/gemm/panels.h"

namespace foothill::kernels {

// No plan exceeds these, which bounds the scratch memory. They count 32-bit words.
inline constexpr int64_t kMaxSlice = 512;
inline constexpr int64_t kMaxStreamSlice = 4096;
inline constexpr int64_t kMaxBlockOfB = 128 << 10;
inline constexpr int64_t kMaxBlockColumns = 1024;
inline constexpr int64_t kMaxPartialSums = 256 << 10;
// The same for the matrix unit, whose processors all have 2 MB of L2. A slice is this many elements
// of one term, and halves with each further term of the right operand.
inline constexpr int64_t kMaxTermSlice = 2048;
inline constexpr int64_t kMaxBlockOfTerms = 192 << 10;

// An operand, of which either the matrix or the reader is set.
struct Source {
  const InputMatrix* matrix = nullptr;
  const BlockReader* reader = nullptr;
  const PackedMatrix* packed = nullptr;
  Precision precision = Precision::kFloat32;  // The narrowest known to hold its values.
  bool reads_transpose = false;

  bool has_unit_stride() const {
    return matrix != nullptr && (matrix->column_stride == 1 || matrix->row_stride == 1);
  }
  // Whether whole vectors of neighbours can be loaded from it.
  bool has_lines() const { return reader != nullptr || has_unit_stride(); }
  // The same for blocks that differ only in a batch that is broadcast.
  Block identity_of(Block block) const {
    if (matrix != nullptr && matrix->batch_stride == 0) block.batch = 0;
    return block;
  }
  bool has_packed_floats() const { return packed != nullptr && !packed->has_terms(); }
  bool has_packed_terms() const { return packed != nullptr && packed->has_terms(); }
};

struct Problem {
  MatmulShape shape;
  Source a;
  Source b;
  const Destination* destination;  // Either this or the writer.
  const BlockWriter* writer;
  int64_t first_k = 0;  // Where this share of the depth starts in the operands.
};

enum class Method { kFloatPanels, kPairPanels, kInPlacePanels, kStreaming, kTerms };

struct Plan {
  TileGeometry tile;
  Method method;
  bool a_in_place;
  bool fetches_b;        // As in a Strip.
  bool sums_in_place;    // The microkernel writes to the destination itself.
  bool rounds_in_place;  // It can do so for half precision, wherever it multiplies pairs or terms.
  int64_t slice;         // In elements of depth.
  int64_t block_rows;
  int64_t block_columns;  // At most.
  int64_t threads;
};

// In the two operands and the result of one product together.
inline constexpr int64_t kMaxTinyElements = 144;
inline constexpr int64_t kMaxSmallSide = 32;

// For operands and a destination in memory.
bool is_dot_product(const Problem& problem);
bool is_tiny(const Problem& problem);
void multiply_tiny(const Problem& problem, const Threads& threads);
bool is_small(const Problem& problem);
void multiply_small(const Problem& problem, const Threads& threads);

// Into how many shares to cut the depth, or 1 if the threads should share the result instead.
int64_t depth_shares(const MatmulShape& shape, const Threads& threads);

// With few rows, the right operand is best read in shallow, wide blocks: nearly in memory's order.
bool is_bound_by_reading(const Problem& problem);

bool suits_matrix_unit(const Problem& problem);

// Only the depth may be 0.
Plan make_plan(const Problem& problem, const Threads& threads);
Plan make_vector_plan(const Problem& problem, const Threads& threads);

}  // namespace foothill::kernels
