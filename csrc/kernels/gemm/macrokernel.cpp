#include "kernels/gemm/macrokernel.h"

#include <algorithm>
#include <limits>

namespace foothill::kernels {
namespace {

constexpr int64_t kRowsPackedTogether = 48;  // A multiple of MR and of any vector.
constexpr int64_t kStagedK = 256;

InputMatrix start_of(const InputMatrix& matrix, const Block& block) {
  return matrix.from(block.batch, block.row, block.column);
}

// Calls body(columns of the block, their panel) for each panel.
template <class Body>
void for_each_panel(const Block& block, const Panels<float>& panels, const Body& body) {
  const int64_t nr = panels.row_stride;
  float* panel = panels.data;
  for (int64_t done = 0; done < block.columns; done += nr, panel += panels.panel_stride) {
    const int64_t columns = std::min(nr, block.columns - done);
    body(Block{block.batch, block.row, block.column + done, block.rows, columns}, panel);
  }
}

// Calls body(chunk, its place in the block) on a block of B that a reader gives transposed. Chunks
// are several panels wide, because im2col has a set-up cost for each k of each chunk.
template <class Body>
void for_each_transposed_chunk(const Source& b, const Block& block, const Body& body) {
  constexpr int64_t kChunkK = 64;
  constexpr int64_t kChunkN = 3 * kMaxNR;
  constexpr int64_t kStride = kChunkK + kMaxLanes;
  alignas(64) float chunk[kChunkN * kStride];
  for (int64_t column = 0; column < block.columns; column += kChunkN) {
    const int64_t columns = std::min(kChunkN, block.columns - column);
    for (int64_t k = 0; k < block.rows; k += kChunkK) {
      const int64_t rows = std::min(kChunkK, block.rows - k);
      (*b.reader)({block.batch, block.column + column, block.row + k, columns, rows}, chunk,
                  kStride);
      body(InputMatrix{{chunk}, 1, kStride}, Block{0, k, column, rows, columns});
    }
  }
}

// The panels from a word on, which must be in a panel's first column.
Panels<float> panels_from(Panels<float> panels, int64_t row, int64_t column) {
  panels.data += column / panels.row_stride * panels.panel_stride + row * panels.row_stride;
  return panels;
}

// These two return the smallest magnitude, as pack_pairs() does.
float pack_pair_panels(const Source& b, const Block& block, const Panels<float>& to,
                       float* staged) {
  if (b.matrix != nullptr) {
    return pack_pairs(start_of(*b.matrix, block), block.rows, block.columns, Paired::kRows, to);
  }
  const int64_t nr = to.row_stride;
  float smallest = std::numeric_limits<float>::infinity();
  const auto pack = [&](const InputMatrix& from, const Block& place) {
    smallest = std::min(smallest, pack_pairs(from, place.rows, place.columns, Paired::kRows,
                                             panels_from(to, place.row / 2, place.column)));
  };
  if (b.reads_transpose) {
    for_each_transposed_chunk(b, block, pack);
    return smallest;
  }
  for_each_panel(block, to, [&](Block part, float* /*panel*/) {
    for (int64_t k = 0; k < block.rows; k += kStagedK) {
      part.row = block.row + k;
      part.rows = std::min(kStagedK, block.rows - k);
      (*b.reader)(part, staged, nr);
      pack({{staged}, nr}, {0, k, part.column - block.column, part.rows, part.columns});
    }
  });
  return smallest;
}

float pack_pair_rows(const Source& a, const Block& block, Panels<float> to, float* staged) {
  if (a.matrix != nullptr) {
    return pack_pairs(start_of(*a.matrix, block), block.rows, block.columns, Paired::kColumns, to);
  }
  constexpr int64_t kStride = kStagedK + kMaxLanes;
  float smallest = std::numeric_limits<float>::infinity();
  for (int64_t k = 0; k < block.columns; k += kStagedK, to.data += kStagedK / 2) {
    const int64_t kc = std::min(kStagedK, block.columns - k);
    (*a.reader)({block.batch, block.row, block.column + k, block.rows, kc}, staged, kStride);
    smallest =
        std::min(smallest, pack_pairs({{staged}, kStride}, block.rows, kc, Paired::kColumns, to));
  }
  return smallest;
}

}  // namespace

void pack_float_panels(const Source& b, const Block& block, const Panels<float>& to) {
  if (block.rows == 0) return;
  if (b.matrix != nullptr) {
    return pack_floats(start_of(*b.matrix, block), block.rows, block.columns, to);
  }
  if (b.reads_transpose) {
    return for_each_transposed_chunk(b, block, [&](const InputMatrix& from, const Block& place) {
      pack_floats(from, place.rows, place.columns, panels_from(to, place.row, place.column));
    });
  }
  for_each_panel(block, to, [&](const Block& part, float* panel) {
    // Stale padding could hold subnormal numbers, which are slow to multiply.
    if (part.columns % kMaxLanes != 0) std::fill_n(panel, part.rows * to.row_stride, 0.0F);
    (*b.reader)(part, panel, to.row_stride);
  });
}

void finish(const Problem& p, const Block& block, const float* sums, int64_t stride) {
  if (p.writer != nullptr) return (*p.writer)(block, sums, stride);
  write_block(*p.epilogue, block, sums, stride);
}

// Pages that a thread's products never reach are never touched.
struct MacroKernel::Scratch {
  static constexpr int64_t kA = kRowsPackedTogether * (kMaxKC + 3 * kMaxLanes);
  static constexpr int64_t kB = kMaxPackedB + kMaxNC;
  static constexpr int64_t kStaged = kMaxNR * (kStagedK + kMaxLanes);
  static_assert(kA >= kMaxGemvM * (kMaxGemvKC + 3 * kMaxLanes));

  AlignedFloats memory = allocate_floats(kA + kB + kStaged + kMaxPartialSums + kMaxLanes);
  float* a = memory.get();
  float* b = a + kA;
  float* staged = b + kB;  // What a reader gave, on its way to becoming pairs.
  float* sums = staged + kStaged;
};

const MacroKernel::Scratch& MacroKernel::thread_scratch() {
  thread_local const Scratch scratch;
  return scratch;
}

MacroKernel::MacroKernel(const Problem& problem, const Plan& plan)
    : p_(problem), plan_(plan), scratch_(thread_scratch()) {}

void MacroKernel::run(const Block& job) {
  int64_t k = 0;
  do {  // K = 0 still has zeros to write.
    const int64_t kc = std::min(plan_.kc, p_.shape.k - k);
    load_b({job.batch, p_.k_offset + k, job.column, kc, job.columns});
    for (int64_t row = 0; row < job.rows; row += kRowsPackedTogether) {
      const int64_t rows = std::min(kRowsPackedTogether, job.rows - row);
      load_a({job.batch, job.row + row, p_.k_offset + k, rows, kc});
      multiply({job.batch, job.row + row, job.column, rows, job.columns}, row, k, kc);
    }
    k += kc;
  } while (k < p_.shape.k);
}

void MacroKernel::load_b(const Block& block) {
  const int64_t nr = plan_.nr;
  if (p_.b.is_packed_as_floats()) {
    b_ = {p_.b.packed->panel(block.batch, block.row, block.column), nr,
          p_.b.packed->panel_stride()};
    return;
  }
  if (plan_.path == GemmPath::kGemv) {
    unpacked_b_ = start_of(*p_.b.matrix, block);
    return;
  }
  // A broadcast block is still there from the previous job.
  const Block source = p_.b.identity_of(block);
  if (source == packed_block_) return;
  packed_block_ = source;
  // The spare row keeps the panels from sharing cache sets.
  const Panels<float> panels{scratch_.b, nr, (words(block.rows) + 1) * nr};
  if (plan_.path == GemmPath::kDpbf16) {
    smallest_b_ = pack_pair_panels(p_.b, block, panels, scratch_.staged);
  } else {
    pack_float_panels(p_.b, block, panels);
  }
  b_ = {panels.data, panels.row_stride, panels.panel_stride};
}

void MacroKernel::load_a(const Block& block) {
  a_ = scratch_.a;
  // Room for a reader's last vector, and an odd number of cache lines.
  lda_ = round_up(words(block.columns) + kMaxLanes, kMaxLanes) | kMaxLanes;
  const Panels<float> rows{scratch_.a, lda_, plan_.nr};
  if (plan_.a_in_place) {
    a_ = start_of(*p_.a.matrix, block).data.as<float>();
    lda_ = p_.a.matrix->row_stride;
  } else if (plan_.path == GemmPath::kDpbf16) {
    arithmetic_ = pair_arithmetic(pack_pair_rows(p_.a, block, rows, scratch_.staged), smallest_b_);
  } else if (p_.a.matrix != nullptr) {
    pack_floats(start_of(*p_.a.matrix, block), block.rows, block.columns, rows);
  } else if (block.columns > 0) {
    if (plan_.path == GemmPath::kGemv) std::fill_n(scratch_.a, block.rows * lda_, 0.0F);
    (*p_.a.reader)(block, scratch_.a, lda_);
  }
}

// Adds the products over [k, k + kc) to a block of C that starts `row_in_job` rows into its job.
void MacroKernel::multiply(const Block& block, int64_t row_in_job, int64_t k, int64_t kc) const {
  KernelArgs args{.m = block.rows,
                  .k = words(kc),
                  .n = block.columns,
                  .a = a_,
                  .lda = lda_,
                  .c = scratch_.sums,
                  .ldc = round_up(block.columns, kMaxLanes),
                  .accumulate = k > 0};
  if (plan_.sums_in_place) {
    const OutputMatrix c = p_.epilogue->c.from(block.batch, block.row, block.column);
    args.c = c.data.as<float>();
    args.ldc = c.row_stride;
    args.accumulate |= p_.epilogue->has_addend();
    if (block.columns % plan_.lanes != 0) return multiply_ragged(block, args);
  } else if (plan_.rounds_in_place && arithmetic_ == Arithmetic::kDpbf16) {
    const OutputMatrix c = p_.epilogue->c.from(block.batch, block.row, block.column);
    args.rounded = c.data.as<BFloat16>();
    args.rounded_stride = c.row_stride;
    return run_microkernel(args, b_, arithmetic_);
  } else if (kc < p_.shape.k) {
    args.c += row_in_job * args.ldc;
  }

  if (plan_.path == GemmPath::kGemv) {
    gemv(args, unpacked_b_);
  } else {
    run_microkernel(args, b_, arithmetic_);
  }

  if (plan_.sums_in_place || k + kc < p_.shape.k) return;
  finish(p_, block, args.c, args.ldc);
}

// Accumulates in C, except for the last panel, whose last vector would overrun C's rows.
void MacroKernel::multiply_ragged(Block block, KernelArgs args) const {
  const int64_t nr = plan_.nr;
  const int64_t panels = block.columns / nr;
  args.n = panels * nr;
  run_microkernel(args, b_, arithmetic_);

  const OutputMatrix& c = p_.epilogue->c;
  const InputMatrix so_far{{c.data.data}, c.row_stride, 1, c.batch_stride};
  const Epilogue to{c, 1, args.accumulate ? 1.0F : 0.0F, so_far};
  block.column += args.n;
  args.n = block.columns -= args.n;
  args.c = scratch_.sums;
  args.ldc = nr;
  args.accumulate = false;
  run_microkernel(args, {b_.data + panels * b_.panel_stride, b_.row_stride, 0}, arithmetic_);
  write_block(to, block, args.c, nr);
}

}  // namespace foothill::kernels
