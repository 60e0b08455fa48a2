#include "kernels/gemm/amx/plan.h"

#include <algorithm>

#include "kernels/common/isa.h"
#include "kernels/gemm/amx/bf16x3.h"

namespace foothill::kernels {

bool amx_can_run(const Problem& p) {
  return uses_amx() && p.shape.k > 0 && p.a.is_vectorizable() && p.b.is_vectorizable();
}

// A cost model, in nanoseconds on one core of an Emerald Rapids.
bool amx_is_faster(const Problem& p) {
  if (p.shape.m <= kMaxGemvM || !amx_can_run(p)) return false;
  const auto padded = [](int64_t size, int64_t unit) {
    return static_cast<double>(round_up(size, unit));
  };
  const double m = padded(p.shape.m, kAmxRows);
  const double k = padded(p.shape.k, kAmxK);
  const double n = padded(p.shape.n, kAmxRows);
  const int64_t a_splits = bf16_splits(p.a.precision);
  const int64_t b_splits = bf16_splits(p.b.precision);
  const double splitting = m * k * static_cast<double>(a_splits) +
                           (p.b.is_packed_for_amx() ? 0 : k * n * static_cast<double>(b_splits));
  const double amx = 150 + 0.11 * splitting + 0.12 * m * n +
                     0.0011 * m * k * n * static_cast<double>(split_products(a_splits, b_splits));
  const double packing = p.b.is_packed_as_floats() || p.b.reader != nullptr ? 0 : 0.08;
  const double widening = a_splits < 3 ? 0.08 * (k + n) : 0;
  const double size_of_b = static_cast<double>(p.shape.k) * n;
  return amx <
         (0.0135 * size_of_b + widening) * static_cast<double>(p.shape.m) + packing * size_of_b;
}

Plan make_amx_plan(const Problem& p, const Threads& threads) {
  const auto [batch, m, k, n] = p.shape;
  Plan plan{GemmPath::kAmx, kAmxRows, kAmxNR};
  const int64_t splits = bf16_splits(p.b.precision);
  const int64_t k_blocks =
      block_count(k, is_bound_by_reading_b(p) ? 4 * kShortKC : kMaxAmxKC >> (splits - 1), kAmxK);
  plan.kc = block_size(k, k_blocks, kAmxK);
  // AMX would flush an addend's subnormal numbers.
  plan.sums_in_place =
      can_sum_in_place(p) && m % kAmxRows == 0 && n % kAmxRows == 0 && !p.epilogue->has_addend();
  plan.rounds_in_place = can_round_in_place(p) && n % kAmxRows == 0;
  const int64_t panels = kMaxAmxPackedB / amx_panel_words(plan.kc, splits);
  const int64_t n_blocks = block_count(n, std::min(kMaxNC, panels * kAmxRows), kAmxNR);
  const int64_t ldc = block_size(n, n_blocks, kAmxNR) + 2 * kMaxLanes;
  const int64_t m_blocks =
      k_blocks == 1 || plan.sums_in_place ? 1 : block_count(m, kMaxPartialSums / ldc, kAmxMR);
  cut_into_jobs(p.shape, m_blocks, n_blocks, kAmxMR, threads, plan);
  return plan;
}

}  // namespace foothill::kernels
