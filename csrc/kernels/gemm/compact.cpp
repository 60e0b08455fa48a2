// Large batches of tiny matrices, vectorised across the batch as in MKL's compact GEMM: each lane
// has its own product. Batches of dot products are vectorised along K instead.
#include <algorithm>

#include "kernels/gemm/small.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/compact.cpp"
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

Epilogue across_batch(const Epilogue& e) {
  return {across_batch(e.c), e.alpha, e.beta, across_batch(e.addend)};
}

// Both of these take `count` products, at most kTogether, from `first` on.
void multiply_across_batch(const Problem& p, int64_t first, int64_t count) {
  const FloatTag d;
  const auto [batch, m, k, n] = p.shape;
  const Epilogue epilogue = across_batch(*p.epilogue);
  HWY_ALIGN float a[kMaxCompactElements * kTogether];
  float* b = a + m * k * kTogether;
  float* sums = b + k * n * kTogether;
  read_products(*p.a.matrix, m, k, first, count, a);
  read_products(*p.b.matrix, k, n, first, count, b);
  for (int64_t r = 0; r < m; ++r) {
    for (int64_t c = 0; c < n; ++c) {
      for (int64_t lane = 0; lane < count; lane += kLanes) {
        Floats sum = hn::Zero(d);
        for (int64_t i = 0; i < k; ++i) {
          sum = hn::MulAdd(hn::Load(d, a + (r * k + i) * kTogether + lane),
                           hn::Load(d, b + (i * n + c) * kTogether + lane), sum);
        }
        hn::Store(sum, d, sums + c * kTogether + lane);
      }
    }
    write_block(epilogue, {r, 0, first, n, count}, sums, kTogether);
  }
}

template <class T>
void multiply_along_k(const Problem& p, int64_t first, int64_t count) {
  const FloatTag d;
  const int64_t k = p.shape.k;
  float sums[kTogether] = {};
  for (int64_t product = 0; product < count; ++product) {
    const T* a = p.a.matrix->data.as<T>() + (first + product) * p.a.matrix->batch_stride;
    const T* b = p.b.matrix->data.as<T>() + (first + product) * p.b.matrix->batch_stride;
    Floats sum = hn::Zero(d);
    int64_t i = 0;
    for (; i + kLanes <= k; i += kLanes) sum = hn::MulAdd(load(d, a + i), load(d, b + i), sum);
    if (i < k) sum = hn::MulAdd(load(d, a + i, k - i), load(d, b + i, k - i), sum);
    sums[product] = sum_of_lanes(d, sum);
  }
  write_block(across_batch(*p.epilogue), {0, 0, first, 1, count}, sums, kTogether);
}

void multiply_range(const Problem& p, bool along_k, int64_t begin, int64_t end) {
  for (int64_t first = begin; first < end; first += kTogether) {
    const int64_t count = std::min(kTogether, end - first);
    if (along_k) {
      with_element_type(p.a.precision, [&]<class T>(T) { multiply_along_k<T>(p, first, count); });
    } else {
      multiply_across_batch(p, first, count);
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(multiply_range);

namespace {

void multiply_batch(const Problem& problem, bool along_k, const Threads& threads) {
  constexpr int64_t kGrain = 512;
  threads.split(problem.shape.batch, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(multiply_range)(problem, along_k, begin, end);
  });
}

}  // namespace

void gemm_dot(const Problem& problem, const Threads& threads) {
  multiply_batch(problem, true, threads);
}

void gemm_compact(const Problem& problem, const Threads& threads) {
  multiply_batch(problem, false, threads);
}

}  // namespace foothill::kernels
#endif
