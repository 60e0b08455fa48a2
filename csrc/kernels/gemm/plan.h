// The decisions behind one call of matmul(): its path, its cache blocking (MC, NC and KC, as in
// BLIS), and its division among threads. Private to this folder.
#pragma once

#include <cstdint>

#include "kernels/gemm/matmul.h"
#include "kernels/gemm/microkernel.h"

namespace foothill::kernels {

// No plan exceeds these, which bounds the scratch memory. They count 32-bit words.
inline constexpr int64_t kMaxKC = 512;
inline constexpr int64_t kMaxGemvKC = 4096;
inline constexpr int64_t kMaxNC = 1024;
inline constexpr int64_t kMaxPackedB = 128 << 10;
inline constexpr int64_t kMaxPartialSums = 256 << 10;
inline constexpr int64_t kShortKC = 64;  // See is_bound_by_reading_b().

// In A, B and C of one product together.
inline constexpr int64_t kMaxCompactElements = 144;
inline constexpr int64_t kMaxSmallSide = 32;

// A or B, of which either the matrix or the reader is set.
struct Source {
  const InputMatrix* matrix = nullptr;
  const BlockReader* reader = nullptr;
  const PackedMatrix* packed = nullptr;
  Precision precision = Precision::kFloat32;  // The narrowest known to hold its values.
  bool reads_transpose = false;

  bool has_unit_stride() const {
    return matrix != nullptr && (matrix->column_stride == 1 || matrix->row_stride == 1);
  }
  bool has_float_rows() const {
    return matrix != nullptr && precision == Precision::kFloat32 && matrix->column_stride == 1;
  }
  // Whether packing can load whole vectors from it.
  bool is_vectorizable() const { return reader != nullptr || has_unit_stride(); }
  // The same for blocks that differ only in a batch that is broadcast.
  Block identity_of(Block block) const {
    if (matrix != nullptr && matrix->batch_stride == 0) block.batch = 0;
    return block;
  }
  bool is_packed_as_floats() const { return packed != nullptr && packed->amx_splits() == 0; }
  bool is_packed_for_amx() const { return packed != nullptr && packed->amx_splits() != 0; }
};

struct Problem {
  MatmulShape shape;
  Source a;
  Source b;
  const Epilogue* epilogue;  // Either this or the writer.
  const BlockWriter* writer;
  int64_t k_offset = 0;  // Where this part of a split K starts in the operands.

  bool is_in_memory() const {
    return a.matrix != nullptr && b.matrix != nullptr && epilogue != nullptr;
  }
};

enum class GemmPath {
  kDot,      // M = N = 1.
  kCompact,  // Tiny matrices, vectorised across the batch.
  kSmall,    // No blocking and no panels.
  kAmx,      // This and the rest go through a macro-kernel.
  kGemv,     // B is not packed.
  kDpbf16,   // A and B packed as bfloat16 pairs.
  kPacked,   // B packed as float32.
};

// Whether a macro-kernel should compute the transpose of C. Only for a problem in memory.
bool is_better_transposed(const Problem& problem);

// `oriented` is the problem as a macro-kernel would get it: `given`, or its transpose.
GemmPath select(const Problem& given, const Problem& oriented);

// With a small M, B is best read in blocks of small KC and large NC: nearly in memory order.
bool is_bound_by_reading_b(const Problem& problem);

// Into how many parts to split K, or 1 if the threads should divide C instead.
int64_t k_splits(const MatmulShape& shape, const Threads& threads);

// A *job* is one block of C, of at most mc by nc elements, over the whole of K.
struct Plan {
  GemmPath path;
  int64_t lanes;
  int64_t nr;
  int64_t kc = 0;  // In elements.
  int64_t mc = 0;
  int64_t nc = 0;
  int64_t threads = 1;
  bool a_in_place = false;
  bool sums_in_place = false;    // The micro-kernel accumulates in C itself, with no epilogue.
  bool rounds_in_place = false;  // A bfloat16 or AMX micro-kernel rounds straight into C.
};

// For the vector macro-kernel. Only K may be 0.
Plan make_plan(const Problem& problem, GemmPath path, const Threads& threads);

// The steps that make_plan() shares with make_amx_plan().
bool can_sum_in_place(const Problem& problem);
bool can_round_in_place(const Problem& problem);

// How many blocks of at most `limit`, each a multiple of `unit`, cover `size`.
constexpr int64_t block_count(int64_t size, int64_t limit, int64_t unit) {
  return size <= limit - unit ? 1 : divide_up(size, limit / unit * unit);
}

// The multiple of `unit` that cuts `size` most evenly into `count` blocks.
constexpr int64_t block_size(int64_t size, int64_t count, int64_t unit) {
  return count == 1 ? size : round_up(divide_up(size, count), unit);
}

// Sets mc, nc and threads, starting from the fewest blocks that fit the scratch memory.
void cut_into_jobs(const MatmulShape& shape, int64_t m_blocks, int64_t n_blocks, int64_t mr,
                   const Threads& threads, Plan& plan);

}  // namespace foothill::kernels
