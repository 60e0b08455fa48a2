#include "kernels/gemm/term_blocks.h"

#include <algorithm>
#include <functional>

#include "kernels/gemm/blocks.h"

namespace foothill::kernels {
namespace {

// Pages that a thread's products never reach are never touched.
struct TermScratch {
  static constexpr int64_t kA = 2 * term_band_words(kMaxTermSlice, 3);

  AlignedFloats memory = allocate_floats(kA + kMaxBlockOfTerms + kMaxPartialSums + kMaxLanes);
  float* a = memory.get();
  float* b = a + kA;
  float* sums = b + kMaxBlockOfTerms;
};

const TermScratch& term_scratch() {
  thread_local const TermScratch scratch;
  return scratch;
}

// A reader's floats pass through the first-level cache, a piece at a time.
Magnitudes pack_from_reader(const Source& source, const Block& block, Side side,
                            const Bands<float>& to) {
  constexpr int64_t kWords = 6 << 10;
  alignas(64) float staged[kWords];
  const bool right = side == Side::kRight;
  const bool along_depth = !right || source.reads_transpose;
  const int64_t first_line = right ? block.column : block.row;
  const int64_t first_k = right ? block.row : block.column;
  const int64_t all_lines = right ? block.columns : block.rows;
  const int64_t all_depth = right ? block.rows : block.columns;
  const int64_t most_lines = along_depth ? kTermBlockSide : kMaxPanelWidth;
  const int64_t most_depth = (along_depth ? 5 : 3) * kSquareDepth;
  const int64_t stride = kWords / (along_depth ? most_lines : most_depth);
  Magnitudes all;
  for (int64_t line = 0; line < all_lines; line += most_lines) {
    const int64_t lines = std::min(most_lines, all_lines - line);
    for (int64_t k = 0; k < all_depth; k += most_depth) {
      const int64_t depth = std::min(most_depth, all_depth - k);
      (*source.reader)(along_depth
                           ? Block{block.batch, first_line + line, first_k + k, lines, depth}
                           : Block{block.batch, first_k + k, first_line + line, depth, lines},
                       staged, stride);
      const InputMatrix rows{{staged}, stride};
      all.include(
          pack_terms(along_depth ? rows : rows.transposed(), lines, depth, side, to.from(line, k)));
    }
  }
  return all;
}

// Does what multiply_terms() would, for values that the unit cannot take.
void multiply_with_vectors(const Problem& p, const Block& strip, int64_t k,
                           const TermProduct& product) {
  for (int64_t row = 0; row < strip.rows && !product.accumulate; ++row) {
    std::fill_n(product.sums + row * product.sums_stride, round_up(strip.columns, kMaxLanes), 0.0F);
  }
  const BlockWriter add = [&](const Block& part, const float* from, int64_t stride) {
    for (int64_t row = 0; row < part.rows; ++row, from += stride) {
      float* to = product.sums + (part.row - strip.row + row) * product.sums_stride + part.column -
                  strip.column;
      std::transform(to, to + part.columns, from, to, std::plus());
    }
  };
  const MatmulShape shape{1, strip.rows, product.depth, strip.columns};
  Problem piece{shape, p.a, p.b, nullptr, &add, p.first_k + k};
  piece.b.packed = nullptr;  // The strip may start within one of its panels.
  solve_with_vectors(piece, strip);
}

}  // namespace

Magnitudes pack_block_terms(const Source& source, const Block& block, Side side,
                            const Bands<float>& to) {
  if (source.matrix == nullptr) return pack_from_reader(source, block, side, to);
  const InputMatrix from = source.matrix->from(block.batch, block.row, block.column);
  return side == Side::kLeft ? pack_terms(from, block.rows, block.columns, side, to)
                             : pack_terms(from.transposed(), block.columns, block.rows, side, to);
}

TermWorker::TermWorker(const Problem& problem, const Plan& plan) : p_(problem), plan_(plan) {}

void TermWorker::run(const Block& job) {
  used_vectors_ = false;
  for (int64_t k = 0; k < p_.shape.depth; k += plan_.slice) {
    needs_vectors_ = used_vectors_;
    const int64_t depth = std::min(plan_.slice, p_.shape.depth - k);
    load_b({job.batch, p_.first_k + k, job.column, depth, job.columns});
    for (int64_t row = 0; row < job.rows; row += kTermBlockSide) {
      const int64_t rows = std::min(kTermBlockSide, job.rows - row);
      multiply({job.batch, job.row + row, job.column, rows, job.columns}, row, k, depth);
    }
  }
}

void TermWorker::load_b(const Block& block) {
  if (p_.b.has_packed_terms()) {
    b_ = p_.b.packed->bands(block.batch, block.row, block.column);
    in_b_ = p_.b.packed->magnitudes();
    return;
  }
  // A broadcast block is still there from the previous job.
  const Block source = p_.b.identity_of(block);
  if (source == packed_block_) return;
  packed_block_ = source;
  const int64_t terms = terms_of(p_.b.precision);
  const Bands<float> bands{term_scratch().b, terms, term_band_words(block.rows, terms)};
  in_b_ = pack_block_terms(p_.b, block, Side::kRight, bands);
  b_ = bands;
}

// Adds depth [k, k + depth) to a strip that starts `row_in_job` rows into its job.
void TermWorker::multiply(const Block& strip, int64_t row_in_job, int64_t k, int64_t depth) {
  const TermScratch& scratch = term_scratch();
  const int64_t terms = terms_of(p_.a.precision);
  const Bands<float> a{scratch.a, terms, term_band_words(depth, terms)};
  const Magnitudes in_a = pack_block_terms(
      p_.a, {strip.batch, strip.row, p_.first_k + k, strip.rows, depth}, Side::kLeft, a);

  // An odd number of cache lines, so that the rows of a square spread over the cache's sets.
  const int64_t stride = round_up(strip.columns, kMaxLanes) | kMaxLanes;
  TermProduct product{strip.rows, depth, strip.columns, a, b_, scratch.sums, stride, k > 0};
  if (plan_.sums_in_place) {
    const OutputMatrix c = p_.destination->c.from(strip.batch, strip.row, strip.column);
    product.sums = c.data.as<float>();
    product.sums_stride = c.row_stride;
  } else if (depth < p_.shape.depth) {
    product.sums += row_in_job * stride;
  }

  const bool finishes = k + depth == p_.shape.depth && !plan_.sums_in_place;
  if (!needs_vectors_ && unit_can_multiply(in_a, a.terms, in_b_, b_.terms)) {
    if (finishes && plan_.rounds_in_place) {
      product.rounded = p_.destination->c.from(strip.batch, strip.row, strip.column);
    }
    multiply_terms(product);
  } else {
    multiply_with_vectors(p_, strip, k, product);
    used_vectors_ = true;
  }
  if (finishes && !product.rounded.data) finish(p_, strip, product.sums, stride);
}

}  // namespace foothill::kernels
