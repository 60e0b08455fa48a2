#include "kernels/gemm/matmul.h"

#include <algorithm>
#include <cassert>
#include <vector>

#include "kernels/common/shared_work.h"
#include "kernels/gemm/blocks.h"
#include "kernels/gemm/term_blocks.h"

namespace foothill::kernels {
namespace {

Source source_of(const InputMatrix& matrix) {
  return {.matrix = &matrix, .precision = matrix.data.precision};
}

Source source_of(const Operand& operand) {
  if (const auto* matrix = std::get_if<InputMatrix>(&operand)) return source_of(*matrix);
  if (const auto* narrow = std::get_if<NarrowReader>(&operand)) {
    return {.reader = &narrow->read, .precision = narrow->precision};
  }
  if (const auto* other = std::get_if<TransposedReader>(&operand)) {
    return {.reader = &other->read, .precision = other->precision, .reads_transpose = true};
  }
  return {.reader = std::get_if<BlockReader>(&operand)};
}

void share_depth(const Problem& p, int64_t shares, const Threads& threads) {
  const MatmulShape& shape = p.shape;
  const int64_t stride = round_up(shape.columns, kMaxLanes);
  const int64_t size = shape.batch * shape.rows * stride;
  const AlignedFloats partial = allocate_floats(shares * size);
  const auto start = [&](int64_t share) {
    return std::min(round_up(shape.depth * share / shares, kSquareDepth), shape.depth);
  };
  share_work(threads, shares, 1, [&](int64_t share, int64_t end) {
    for (; share < end; ++share) {
      const Destination own{{{partial.get() + share * size}, stride, 1, shape.rows * stride}};
      Problem part{shape, p.a, p.b, &own, nullptr, start(share)};
      part.shape.depth = start(share + 1) - part.first_k;
      share_result(part, {});
    }
  });
  constexpr int64_t kGrain = 1 << 14;
  threads.split(shape.batch * shape.rows, kGrain / stride, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      float* sums = partial.get() + row * stride;
      for (int64_t share = 1; share < shares; ++share) {
        std::transform(sums, sums + shape.columns, sums + share * size, sums, std::plus());
      }
      std::fill(sums + shape.columns, sums + stride, 0.0F);
      finish(p, {row / shape.rows, row % shape.rows, 0, 1, shape.columns}, sums, stride);
    }
  });
}

void solve(const Problem& p, const Threads& threads) {
  if (p.shape.batch == 0 || p.shape.rows == 0 || p.shape.columns == 0) return;
  const int64_t shares = depth_shares(p.shape, threads);
  if (shares > 1) return share_depth(p, shares, threads);
  share_result(p, threads);
}

// Only whole vectors can be read in place, so any further columns are a product of their own.
void solve_in_memory(Problem p, const Threads& threads) {
  const int64_t rest = p.shape.columns % kMaxLanes;
  if (rest == 0 || p.b.precision != Precision::kFloat32 || !is_bound_by_reading(p))
    return solve(p, threads);
  const int64_t whole = p.shape.columns -= rest;
  solve(p, threads);
  const InputMatrix b = p.b.matrix->from(0, 0, whole);
  Destination to = *p.destination;
  to.c = to.c.from(0, 0, whole);
  if (to.has_addend()) to.addend = to.addend.from(0, 0, whole);
  p.shape.columns = rest;
  solve({p.shape, p.a, source_of(b), &to, nullptr}, threads);
}

// Vectors run along the columns, and only the right operand can be streamed.
bool is_better_transposed(const Problem& p) {
  const MatmulShape& shape = p.shape;
  const OutputMatrix& c = p.destination->c;
  if (std::min(shape.rows, shape.columns) <= kMaxStreamRows) return shape.columns < shape.rows;
  if (c.column_stride != 1) return c.row_stride == 1;
  // For the matrix unit, transposing a few rows and their results beats transposing the weights.
  return p.b.matrix->row_stride == 1 && 64 * shape.rows <= shape.depth &&
         4 * shape.rows <= shape.columns && suits_matrix_unit(p);
}

// The stride of an axis of length 1 is arbitrary. A lone column is best read along its length.
InputMatrix normalized(InputMatrix m, int64_t rows, int64_t columns) {
  if (columns == 1) m.column_stride = m.row_stride == 1 ? rows : 1;
  return m;
}

}  // namespace

// Terms would make a float32 operand larger, and products of few rows slower.
PackedMatrix::PackedMatrix(const MatmulShape& shape, const Operand& b, const Threads& threads) {
  const Source source = source_of(b);
  const bool splits = uses_amx() && source.precision != Precision::kFloat32 && source.has_lines();
  terms_ = splits ? terms_of(source.precision) : 0;
  width_ = splits ? kAmxSide : tile_geometry().panel_width;
  panel_stride_ = splits ? term_band_words(shape.depth, terms_) : shape.depth * width_;
  const int64_t panels = divide_up(shape.columns, width_);
  batch_stride_ = shape.batch == 1 ? 0 : panels * panel_stride_;
  panels_ = allocate_floats(shape.batch * panels * panel_stride_);
  if (shape.depth == 0) return;
  std::vector<Magnitudes> of_panels(shape.batch * panels);
  threads.split(shape.batch * panels, kMaxBlockOfB / panel_stride_, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const int64_t column = i % panels * width_;
      const Block block{i / panels, 0, column, shape.depth,
                        std::min(width_, shape.columns - column)};
      float* const to = panels_.get() + i * panel_stride_;
      if (splits) {
        of_panels[i] = pack_block_terms(source, block, Side::kRight, {to, terms_, panel_stride_});
      } else {
        pack_float_panels(source, block, {to, width_, panel_stride_});
      }
    }
  });
  for (const Magnitudes& magnitudes : of_panels) magnitudes_.include(magnitudes);
}

bool PackedMatrix::suits_current_isa() const {
  return has_terms() ? uses_amx() : width_ == tile_geometry().panel_width;
}

void matmul(const MatmulShape& shape, const Operand& a, const Operand& b, const Result& result,
            const Threads& threads) {
  Problem p{shape, source_of(a), source_of(b), std::get_if<Destination>(&result),
            std::get_if<BlockWriter>(&result)};
  if (p.a.matrix == nullptr || p.b.matrix == nullptr || p.destination == nullptr)
    return solve(p, threads);

  if (is_tiny(p)) return multiply_tiny(p, threads);
  if (is_small(p)) return multiply_small(p, threads);

  const bool transpose = is_better_transposed(p);
  if (transpose) std::swap(p.shape.rows, p.shape.columns);
  const InputMatrix left = transpose ? p.b.matrix->transposed() : *p.a.matrix;
  const InputMatrix right =
      normalized(transpose ? p.a.matrix->transposed() : *p.b.matrix, shape.depth, p.shape.columns);
  const Destination destination = transpose ? p.destination->transposed() : *p.destination;
  solve_in_memory({p.shape, source_of(left), source_of(right), &destination, nullptr}, threads);
}

void matmul(const MatmulShape& shape, const Operand& a, const Operand& b,
            const PackedMatrix& packed_b, const Result& result, const Threads& threads) {
  assert(packed_b.suits_current_isa());
  Problem p{shape, source_of(a), source_of(b), std::get_if<Destination>(&result),
            std::get_if<BlockWriter>(&result)};
  p.b.packed = &packed_b;
  solve(p, threads);
}

}  // namespace foothill::kernels
