#include "kernels/gemm/amx/macrokernel.h"

#include <algorithm>
#include <functional>

#include "kernels/gemm/amx/plan.h"
#include "kernels/gemm/macrokernel.h"

namespace foothill::kernels {
namespace {

// Pages that a thread's products never reach are never touched.
struct AmxScratch {
  static constexpr int64_t kA = 2 * amx_panel_words(kMaxAmxKC, 3);

  AlignedFloats memory = allocate_floats(kA + kMaxAmxPackedB + kMaxPartialSums + kMaxLanes);
  float* a = memory.get();
  float* b = a + kA;
  float* sums = b + kMaxAmxPackedB;
};

const AmxScratch& amx_scratch() {
  thread_local const AmxScratch scratch;
  return scratch;
}

// A reader's floats pass through L1, a piece at a time.
Magnitudes pack_from_reader(const Source& source, const Block& block, Side side,
                            const AmxPanels<float>& to) {
  constexpr int64_t kWords = 6 << 10;
  alignas(64) float staged[kWords];
  const bool is_b = side == Side::kB;
  const bool along_k = !is_b || source.reads_transpose;
  const int64_t first_line = is_b ? block.column : block.row;
  const int64_t k_offset = is_b ? block.row : block.column;
  const int64_t all_lines = is_b ? block.columns : block.rows;
  const int64_t all_k = is_b ? block.rows : block.columns;
  const int64_t max_lines = along_k ? kAmxMR : kMaxNR;
  const int64_t max_k = (along_k ? 5 : 3) * kAmxK;
  const int64_t stride = kWords / (along_k ? max_lines : max_k);
  Magnitudes all;
  for (int64_t line = 0; line < all_lines; line += max_lines) {
    const int64_t lines = std::min(max_lines, all_lines - line);
    for (int64_t k = 0; k < all_k; k += max_k) {
      const int64_t kc = std::min(max_k, all_k - k);
      (*source.reader)(along_k ? Block{block.batch, first_line + line, k_offset + k, lines, kc}
                               : Block{block.batch, k_offset + k, first_line + line, kc, lines},
                       staged, stride);
      const InputMatrix rows{{staged}, stride};
      all.include(
          pack_splits(along_k ? rows : rows.transposed(), lines, kc, side, to.from(line, k)));
    }
  }
  return all;
}

// Does what run_amx_microkernel() would, for values that AMX cannot take.
void multiply_with_vectors(const Problem& p, const Block& block, int64_t k,
                           const AmxKernelArgs& args) {
  for (int64_t row = 0; row < block.rows && !args.accumulate; ++row) {
    std::fill_n(args.c + row * args.ldc, round_up(block.columns, kMaxLanes), 0.0F);
  }
  const BlockWriter add = [&](const Block& part, const float* from, int64_t stride) {
    for (int64_t row = 0; row < part.rows; ++row, from += stride) {
      float* to = args.c + (part.row - block.row + row) * args.ldc + part.column - block.column;
      std::transform(to, to + part.columns, from, to, std::plus());
    }
  };
  const MatmulShape shape{1, block.rows, args.k, block.columns};
  Problem piece{shape, p.a, p.b, nullptr, &add, p.k_offset + k};
  piece.b.packed = nullptr;  // The block may start within one of its panels.
  const Plan plan = make_plan(piece, GemmPath::kPacked, {});
  MacroKernel kernel(piece, plan);
  for (int64_t column = 0; column < block.columns; column += plan.nc) {
    for (int64_t row = 0; row < block.rows; row += plan.mc) {
      kernel.run({block.batch, block.row + row, block.column + column,
                  std::min(plan.mc, block.rows - row), std::min(plan.nc, block.columns - column)});
    }
  }
}

}  // namespace

Magnitudes pack_amx_panels(const Source& source, const Block& block, Side side,
                           const AmxPanels<float>& to) {
  if (source.matrix == nullptr) return pack_from_reader(source, block, side, to);
  const InputMatrix from = source.matrix->from(block.batch, block.row, block.column);
  return side == Side::kA ? pack_splits(from, block.rows, block.columns, side, to)
                          : pack_splits(from.transposed(), block.columns, block.rows, side, to);
}

AmxMacroKernel::AmxMacroKernel(const Problem& problem, const Plan& plan)
    : p_(problem), plan_(plan) {}

void AmxMacroKernel::run(const Block& job) {
  used_vectors_ = false;
  for (int64_t k = 0; k < p_.shape.k; k += plan_.kc) {
    needs_vectors_ = used_vectors_;
    const int64_t kc = std::min(plan_.kc, p_.shape.k - k);
    load_b({job.batch, p_.k_offset + k, job.column, kc, job.columns});
    for (int64_t row = 0; row < job.rows; row += kAmxMR) {
      const int64_t rows = std::min(kAmxMR, job.rows - row);
      multiply({job.batch, job.row + row, job.column, rows, job.columns}, row, k, kc);
    }
  }
}

void AmxMacroKernel::load_b(const Block& block) {
  if (p_.b.is_packed_for_amx()) {
    const PackedMatrix& packed = *p_.b.packed;
    b_ = {packed.panel(block.batch, 0, block.column), packed.amx_splits(), packed.panel_stride()};
    b_ = b_.from(0, block.row);
    in_b_ = packed.magnitudes();
    return;
  }
  // A broadcast block is still there from the previous job.
  const Block source = p_.b.identity_of(block);
  if (source == packed_block_) return;
  packed_block_ = source;
  const int64_t splits = bf16_splits(p_.b.precision);
  const AmxPanels<float> panels{amx_scratch().b, splits, amx_panel_words(block.rows, splits)};
  in_b_ = pack_amx_panels(p_.b, block, Side::kB, panels);
  b_ = panels;
}

// Adds the products over [k, k + kc) to a block of C that starts `row_in_job` rows into its job.
void AmxMacroKernel::multiply(const Block& block, int64_t row_in_job, int64_t k, int64_t kc) {
  const AmxScratch& scratch = amx_scratch();
  const int64_t splits = bf16_splits(p_.a.precision);
  const AmxPanels<float> a{scratch.a, splits, amx_panel_words(kc, splits)};
  const Magnitudes in_a =
      pack_amx_panels(p_.a, {block.batch, block.row, p_.k_offset + k, block.rows, kc}, Side::kA, a);

  // An odd number of cache lines, so that the rows of a tile spread over the cache's sets.
  const int64_t stride = round_up(block.columns, kMaxLanes) | kMaxLanes;
  AmxKernelArgs args{block.rows, kc, block.columns, a, b_, scratch.sums, stride, k > 0};
  if (plan_.sums_in_place) {
    const OutputMatrix c = p_.epilogue->c.from(block.batch, block.row, block.column);
    args.c = c.data.as<float>();
    args.ldc = c.row_stride;
  } else if (kc < p_.shape.k) {
    args.c += row_in_job * stride;
  }

  const bool finishes = k + kc == p_.shape.k && !plan_.sums_in_place;
  if (!needs_vectors_ && amx_can_multiply(in_a, a.splits, in_b_, b_.splits)) {
    if (finishes && plan_.rounds_in_place) {
      args.rounded = p_.epilogue->c.from(block.batch, block.row, block.column);
    }
    run_amx_microkernel(args);
  } else {
    multiply_with_vectors(p_, block, k, args);
    used_vectors_ = true;
  }
  if (finishes && !args.rounded.data) finish(p_, block, args.c, stride);
}

}  // namespace foothill::kernels
