// The front end: it orients the problem, selects a path, and divides K or C among the threads.
#include "kernels/gemm/matmul.h"

#include <algorithm>
#include <cassert>
#include <vector>

#include "kernels/common/isa.h"
#include "kernels/common/shared_work.h"
#include "kernels/gemm/amx/macrokernel.h"
#include "kernels/gemm/amx/plan.h"
#include "kernels/gemm/macrokernel.h"
#include "kernels/gemm/small.h"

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

// Jobs run along M first, so that a thread can keep its packed block of B.
template <class AnyMacroKernel>
void run_jobs(const Problem& p, const Plan& plan, const Threads& threads) {
  const MatmulShape& shape = p.shape;
  const int64_t m_blocks = divide_up(shape.m, plan.mc);
  const int64_t n_blocks = divide_up(shape.n, plan.nc);
  // Blocks differ by a panel at most. A narrow last one would leave its thread idle.
  const int64_t panels = divide_up(shape.n, plan.nr);
  const auto first_column = [&](int64_t block) {
    return block == n_blocks ? shape.n : panels * block / n_blocks * plan.nr;
  };
  share_among_workers(
      threads, shape.batch * n_blocks * m_blocks, plan.threads,
      [&] { return AnyMacroKernel(p, plan); },
      [&](AnyMacroKernel& kernel, int64_t job) {
        if (m_blocks * n_blocks == 1) return kernel.run({job, 0, 0, shape.m, shape.n});
        const int64_t row = job % m_blocks * plan.mc;
        const int64_t across = job / m_blocks % n_blocks;
        const int64_t column = first_column(across);
        kernel.run({job / m_blocks / n_blocks, row, column, std::min(plan.mc, shape.m - row),
                    first_column(across + 1) - column});
      });
}

void split_c(const Problem& p, GemmPath path, const Threads& threads) {
  path == GemmPath::kAmx ? run_jobs<AmxMacroKernel>(p, make_amx_plan(p, threads), threads)
                         : run_jobs<MacroKernel>(p, make_plan(p, path, threads), threads);
}

// Each part of K has its own float32 C. They are added in order, so results repeat bit for bit.
void split_k(const Problem& p, GemmPath path, int64_t splits, const Threads& threads) {
  const MatmulShape& shape = p.shape;
  const int64_t ldc = round_up(shape.n, kMaxLanes);
  const int64_t size = shape.batch * shape.m * ldc;
  const AlignedFloats partial = allocate_floats(splits * size);
  const auto start = [&](int64_t split) {
    return std::min(round_up(shape.k * split / splits, kAmxK), shape.k);
  };
  share_work(threads, splits, 1, [&](int64_t split, int64_t end) {
    for (; split < end; ++split) {
      const Epilogue own{{{partial.get() + split * size}, ldc, 1, shape.m * ldc}};
      Problem part{shape, p.a, p.b, &own, nullptr, start(split)};
      part.shape.k = start(split + 1) - part.k_offset;
      split_c(part, path, {});
    }
  });
  constexpr int64_t kGrain = 1 << 14;
  threads.split(shape.batch * shape.m, kGrain / ldc, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      float* sums = partial.get() + row * ldc;
      for (int64_t split = 1; split < splits; ++split) {
        std::transform(sums, sums + shape.n, sums + split * size, sums, std::plus());
      }
      std::fill(sums + shape.n, sums + ldc, 0.0F);
      finish(p, {row / shape.m, row % shape.m, 0, 1, shape.n}, sums, ldc);
    }
  });
}

void run(const Problem& given, const Problem& oriented, const Threads& threads) {
  if (given.shape.batch == 0 || given.shape.m == 0 || given.shape.n == 0) return;
  const GemmPath path = select(given, oriented);
  if (path == GemmPath::kDot) return gemm_dot(given, threads);
  if (path == GemmPath::kCompact) return gemm_compact(given, threads);
  if (path == GemmPath::kSmall) return gemm_small(given, threads);
  const int64_t splits = k_splits(oriented.shape, threads);
  splits > 1 ? split_k(oriented, path, splits, threads) : split_c(oriented, path, threads);
}

// The stride of an axis of length 1 is arbitrary. A lone column is best read along its length.
InputMatrix normalized(InputMatrix m, int64_t rows, int64_t columns) {
  if (columns == 1) m.column_stride = m.row_stride == 1 ? rows : 1;
  return m;
}

}  // namespace

// Three splits would make a float32 B larger, and products with a small M slower.
PackedMatrix::PackedMatrix(const MatmulShape& shape, const Operand& b, const Threads& threads) {
  const Source source = source_of(b);
  const bool for_amx =
      uses_amx() && source.precision != Precision::kFloat32 && source.is_vectorizable();
  amx_splits_ = for_amx ? bf16_splits(source.precision) : 0;
  width_ = for_amx ? kAmxRows : microkernel_info().nr;
  panel_stride_ = for_amx ? amx_panel_words(shape.k, amx_splits_) : shape.k * width_;
  const int64_t panels = divide_up(shape.n, width_);
  batch_stride_ = shape.batch == 1 ? 0 : panels * panel_stride_;
  panels_ = allocate_floats(shape.batch * panels * panel_stride_);
  if (shape.k == 0) return;
  std::vector<Magnitudes> of_panels(shape.batch * panels);
  threads.split(shape.batch * panels, kMaxPackedB / panel_stride_, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const int64_t column = i % panels * width_;
      const Block block{i / panels, 0, column, shape.k, std::min(width_, shape.n - column)};
      float* const to = panels_.get() + i * panel_stride_;
      if (for_amx) {
        of_panels[i] = pack_amx_panels(source, block, Side::kB, {to, amx_splits_, panel_stride_});
      } else {
        pack_float_panels(source, block, {to, width_, panel_stride_});
      }
    }
  });
  for (const Magnitudes& magnitudes : of_panels) magnitudes_.include(magnitudes);
}

bool PackedMatrix::suits_current_isa() const {
  return amx_splits_ != 0 ? uses_amx() : width_ == microkernel_info().nr;
}

void matmul(const MatmulShape& shape, const Operand& a, const Operand& b, const Result& result,
            const Threads& threads) {
  const Problem p{shape, source_of(a), source_of(b), std::get_if<Epilogue>(&result),
                  std::get_if<BlockWriter>(&result)};
  if (!p.is_in_memory()) return run(p, p, threads);

  const bool transpose = is_better_transposed(p);
  const MatmulShape s = transpose ? MatmulShape{shape.batch, shape.n, shape.k, shape.m} : shape;
  const InputMatrix left = transpose ? p.b.matrix->transposed() : *p.a.matrix;
  const InputMatrix right =
      normalized(transpose ? p.a.matrix->transposed() : *p.b.matrix, s.k, s.n);
  const Epilogue epilogue = transpose ? p.epilogue->transposed() : *p.epilogue;
  run(p, {s, source_of(left), source_of(right), &epilogue, nullptr}, threads);
}

void matmul(const MatmulShape& shape, const Operand& a, const Operand& b,
            const PackedMatrix& packed_b, const Result& result, const Threads& threads) {
  assert(packed_b.suits_current_isa());
  Problem p{shape, source_of(a), source_of(b), std::get_if<Epilogue>(&result),
            std::get_if<BlockWriter>(&result)};
  p.b.packed = &packed_b;
  run(p, p, threads);
}

}  // namespace foothill::kernels
