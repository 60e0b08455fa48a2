// Many products, each too small to fill a tile. Vectors run across the batch instead, or along the
// depth if each result is one number.
#include <algorithm>

#include "kernels/gemm/plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/tiny.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr int64_t kTogether = 32;

// The same matrices with batch and row exchanged, and transposed: one column for each product.
template <class Void>
Matrix<Void> across_batch(const Matrix<Void>& m) {
  return {m.data, m.column_stride, m.batch_stride, m.row_stride};
}

// Element (r, c) of each product goes to to[r * columns + c].
void read_products(const InputMatrix& m, int64_t rows, int64_t columns, int64_t first,
                   int64_t count, float* to) {
  const bool evenly_spaced = m.row_stride == columns * m.column_stride;
  const int64_t run = evenly_spaced ? rows * columns : columns;
  for (int64_t row = 0; row < (evenly_spaced ? 1 : rows); ++row) {
    read_block(across_batch(m), {row, 0, first, run, count}, to + row * run * kTogether, kTogether);
  }
}

void multiply_across_batch(const Problem& p, const Destination& to, int64_t first, int64_t count) {
  const FloatTag d;
  const auto [batch, rows, depth, columns] = p.shape;
  HWY_ALIGN float a[kMaxTinyElements * kTogether];
  float* b = a + rows * depth * kTogether;
  float* sums = b + depth * columns * kTogether;
  read_products(*p.a.matrix, rows, depth, first, count, a);
  read_products(*p.b.matrix, depth, columns, first, count, b);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      for (int64_t lane = 0; lane < count; lane += kLanes) {
        Floats sum = hn::Zero(d);
        for (int64_t k = 0; k < depth; ++k) {
          sum = hn::MulAdd(hn::Load(d, a + (r * depth + k) * kTogether + lane),
                           hn::Load(d, b + (k * columns + c) * kTogether + lane), sum);
        }
        hn::Store(sum, d, sums + c * kTogether + lane);
      }
    }
    write_block(to, {r, 0, first, columns, count}, sums, kTogether);
  }
}

template <class T>
void multiply_along_depth(const Problem& p, const Destination& to, int64_t first, int64_t count) {
  const FloatTag d;
  const int64_t depth = p.shape.depth;
  float sums[kTogether] = {};
  for (int64_t i = 0; i < count; ++i) {
    const T* a = p.a.matrix->data.as<T>() + (first + i) * p.a.matrix->batch_stride;
    const T* b = p.b.matrix->data.as<T>() + (first + i) * p.b.matrix->batch_stride;
    Floats sum = hn::Zero(d);
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) sum = hn::MulAdd(load(d, a + k), load(d, b + k), sum);
    if (k < depth) sum = hn::MulAdd(load(d, a + k, depth - k), load(d, b + k, depth - k), sum);
    sums[i] = sum_of_lanes(d, sum);
  }
  write_block(to, {0, 0, first, 1, count}, sums, kTogether);
}

void multiply_tiny_range(const Problem& p, int64_t begin, int64_t end) {
  const auto& [c, alpha, beta, addend] = *p.destination;
  const Destination to{across_batch(c), alpha, beta, across_batch(addend)};
  for (int64_t first = begin; first < end; first += kTogether) {
    const int64_t count = std::min(kTogether, end - first);
    if (is_dot_product(p)) {
      with_element_type(p.a.matrix->data.precision,
                        [&]<class T>(T) { multiply_along_depth<T>(p, to, first, count); });
    } else {
      multiply_across_batch(p, to, first, count);
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(multiply_tiny_range);

void multiply_tiny(const Problem& problem, const Threads& threads) {
  constexpr int64_t kGrain = 512;
  threads.split(problem.shape.batch, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(multiply_tiny_range)(problem, begin, end);
  });
}

}  // namespace foothill::kernels
#endif
