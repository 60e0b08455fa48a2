#include "kernels/matmul/matmul.h"

#include <algorithm>
#include <cassert>

#include "kernels/matmul/blocks.h"
#include "kernels/shared_work.h"

namespace foothill::kernels {
namespace {

Source source_of(const Operand& operand) {
  if (const auto* exact = std::get_if<BFloat16Reader>(&operand)) {
    return {.reader = &exact->read, .reads_bfloat16 = true};
  }
  if (const auto* other = std::get_if<TransposedReader>(&operand)) {
    return {
        .reader = &other->read, .reads_bfloat16 = other->reads_bfloat16, .reads_transpose = true};
  }
  return {std::get_if<InputMatrix>(&operand), std::get_if<BlockReader>(&operand)};
}

void share_depth(const Problem& p, int64_t shares, const Threads& threads) {
  const MatmulShape& shape = p.shape;
  const int64_t stride = round_up(shape.columns, kMaxLanes);
  const int64_t size = shape.batch * shape.rows * stride;
  const AlignedFloats partial = allocate_floats(shares * size);
  share_work(threads, shares, 1, [&](int64_t share, int64_t end) {
    for (; share < end; ++share) {
      const Destination own{{{partial.get() + share * size}, stride, 1, shape.rows * stride}};
      Problem part{shape, p.a, p.b, &own, nullptr, shape.depth * share / shares};
      part.shape.depth = shape.depth * (share + 1) / shares - part.first_k;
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

// Vectors run along the columns, and only the right operand can be streamed.
bool is_better_transposed(const MatmulShape& shape, const OutputMatrix& c) {
  if (std::min(shape.rows, shape.columns) <= kMaxStreamRows) return shape.columns < shape.rows;
  return c.column_stride != 1 && c.row_stride == 1;
}

// The stride of an axis of length 1 is arbitrary. A lone column is best read along its length.
InputMatrix normalized(InputMatrix m, int64_t rows, int64_t columns) {
  if (columns == 1) m.column_stride = m.row_stride == 1 ? rows : 1;
  return m;
}

}  // namespace

PackedMatrix::PackedMatrix(const MatmulShape& shape, const Operand& b, const Threads& threads)
    : depth_(shape.depth),
      width_(tile_geometry().panel_width),
      batch_stride_(shape.batch == 1 ? 0 : depth_ * round_up(shape.columns, width_)),
      panels_(allocate_floats(shape.batch * depth_ * round_up(shape.columns, width_))) {
  if (depth_ == 0) return;
  const int64_t panels = divide_up(shape.columns, width_);
  threads.split(shape.batch * panels, kMaxBlockOfB / panel_stride(), [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const int64_t column = i % panels * width_;
      pack_float_panels(source_of(b),
                        {i / panels, 0, column, depth_, std::min(width_, shape.columns - column)},
                        {panels_.get() + i * panel_stride(), width_, panel_stride()});
    }
  });
}

bool PackedMatrix::suits_current_isa() const {
  return width_ == tile_geometry().panel_width;
}

void matmul(const MatmulShape& shape, const Operand& a, const Operand& b, const Result& result,
            const Threads& threads) {
  Problem p{shape, source_of(a), source_of(b), std::get_if<Destination>(&result),
            std::get_if<BlockWriter>(&result)};
  if (p.a.matrix == nullptr || p.b.matrix == nullptr || p.destination == nullptr)
    return solve(p, threads);

  if (is_tiny(p)) return multiply_tiny(p, threads);

  const bool transpose = is_better_transposed(shape, p.destination->c);
  if (transpose) std::swap(p.shape.rows, p.shape.columns);
  const InputMatrix left = transpose ? p.b.matrix->transposed() : *p.a.matrix;
  const InputMatrix right =
      normalized(transpose ? p.a.matrix->transposed() : *p.b.matrix, shape.depth, p.shape.columns);
  const Destination destination = transpose ? p.destination->transposed() : *p.destination;
  solve({p.shape, {&left}, {&right}, &destination, nullptr}, threads);
}

void matmul(const MatmulShape& shape, const Operand& a, const PackedMatrix& b, const Result& result,
            const Threads& threads) {
  assert(b.suits_current_isa());
  solve({shape,
         source_of(a),
         {.packed = &b},
         std::get_if<Destination>(&result),
         std::get_if<BlockWriter>(&result)},
        threads);
}

}  // namespace foothill::kernels
