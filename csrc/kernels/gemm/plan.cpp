#include "kernels/gemm/plan.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/common/paths.h"
#include "kernels/gemm/amx/plan.h"

namespace foothill::kernels {
namespace {

constexpr int64_t kMaxGemvNC = 4096;
constexpr int64_t kWorkPerThread = 1 << 17;  // Multiply-adds that repay waking a thread.

// Half of L2. This sets only NC, on which no result depends.
int64_t words_in_packed_b() {
  static const int64_t words = [] {
    int64_t l2_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return l2_bytes > 0 ? std::clamp(l2_bytes / 8, kMaxPackedB / 4, kMaxPackedB) : kMaxPackedB / 2;
  }();
  return words;
}

bool is_dot(const Problem& p) {
  return p.shape.m == 1 && p.shape.n == 1 && p.a.matrix->column_stride == 1 &&
         p.b.matrix->row_stride == 1 && p.a.precision == p.b.precision;
}

bool fits_compact(const MatmulShape& s) {
  return std::max({s.m, s.k, s.n}) <= kMaxCompactElements &&
         (s.m + s.n) * s.k + s.m * s.n <= kMaxCompactElements;
}

// The small kernel has no epilogue, and needs AVX-512's masks for an N below one vector.
bool fits_small(const Problem& p, int64_t lanes) {
  const Epilogue& e = *p.epilogue;
  return std::max({p.shape.m, p.shape.k, p.shape.n}) <= kMaxSmallSide &&
         (lanes == kMaxLanes || p.shape.n >= lanes) && p.a.has_unit_stride() &&
         p.b.has_unit_stride() && p.a.precision == p.b.precision &&
         p.a.precision == e.c.data.precision && e.c.column_stride == 1 && e.alpha == 1 &&
         !e.has_addend();
}

bool can_pack_pairs(const Source& source) {
  return source.precision == Precision::kBFloat16 && source.is_vectorizable();
}

// With one block of K, a thread keeps its packed B from job to job. A smaller MC then costs
// nothing, and lets a fast thread help a slow one.
void shrink_mc(const MatmulShape& shape, Plan& plan) {
  constexpr int64_t kMinMC = 96;
  constexpr int64_t kJobsPerThread = 8;
  const int64_t across = shape.batch * divide_up(shape.n, plan.nc);
  int64_t down = divide_up(shape.m, plan.mc);
  while (across * down < kJobsPerThread * plan.threads && plan.mc >= 2 * kMinMC) {
    down *= 2;
    plan.mc = block_size(shape.m, down, kMR);
  }
}

}  // namespace

// Vectors run along N, and GEMV needs the small side to be M.
bool is_better_transposed(const Problem& p) {
  const auto [batch, m, k, n] = p.shape;
  const OutputMatrix& c = p.epilogue->c;
  if (std::min(m, n) <= kMaxGemvM) return n < m;
  if (c.column_stride != 1) return c.row_stride == 1;
  // For AMX, transposing a short A and its C beats transposing the weights.
  return p.b.matrix->row_stride == 1 && 64 * m <= k && 4 * m <= n && amx_is_faster(p);
}

GemmPath select(const Problem& given, const Problem& oriented) {
  const MicrokernelInfo kernel = microkernel_info();
  const MatmulShape& s = given.shape;
  const bool plain = given.is_in_memory() && given.b.packed == nullptr && s.k > 0;
  const bool many = s.batch >= kMaxLanes;
  const bool small = plain && fits_small(given, kernel.lanes);
  // A float32 B of full width costs little to pack, and the micro-kernel is faster.
  const bool small_pays = small && s.m > kMaxGemvM && !amx_is_faster(given) &&
                          (s.n < kMaxSmallSide || !given.b.has_float_rows());

  const Problem& p = oriented;
  const bool repacks = !p.b.is_packed_as_floats();

  using enum GemmPath;
  return choose_path<GemmPath>({
      {kDot, "gemm.dot", plain && is_dot(given), many && s.k <= kMaxKC},
      {kCompact, "gemm.compact", plain && fits_compact(s), many && s.k <= kMaxLanes},
      {kSmall, "gemm.small", small, small_pays},
      {kAmx, "gemm.amx", amx_can_run(p), amx_is_faster(p)},
      {kGemv, "gemm.gemv", repacks && p.shape.m <= kMaxGemvM && p.b.has_unit_stride()},
      {kDpbf16, "gemm.dpbf16",
       repacks && kernel.has_dpbf16 && can_pack_pairs(p.a) && can_pack_pairs(p.b)},
      {kPacked, "gemm.packed"},
  });
}

bool is_bound_by_reading_b(const Problem& p) {
  const InputMatrix* b = p.b.matrix;
  return p.shape.m > kMaxGemvM && p.shape.m <= 64 && p.shape.n >= 256 && b != nullptr &&
         b->column_stride == 1 && (b->batch_stride != 0 || p.shape.batch == 1) &&
         p.b.packed == nullptr;
}

// Threads that divided a small C would all pack the same operands, or have nothing to do.
int64_t k_splits(const MatmulShape& s, const Threads& threads) {
  constexpr int64_t kMinK = 1024;
  constexpr int64_t kMaxSplitsPerThread = 8;
  const int64_t sums = s.batch * s.m * s.n;
  if (s.batch >= threads.count() || sums > kMaxPartialSums) return 1;
  const int64_t least = std::max({kMinK, s.m, s.n});
  const int64_t parts = threads.parts(s.k, least);
  if (parts == 1) return 1;
  // With several splits each, a fast thread can help a slow one.
  return parts * std::min({kMaxSplitsPerThread, s.k / least / parts, kMaxPartialSums / sums});
}

bool can_sum_in_place(const Problem& p) {
  if (p.epilogue == nullptr) return false;
  const auto& [c, alpha, beta, addend] = *p.epilogue;
  const bool adds_to_itself = beta == 1 && addend.data.data == c.data.data &&
                              addend.row_stride == c.row_stride && addend.column_stride == 1 &&
                              addend.batch_stride == c.batch_stride;
  return c.data.precision == Precision::kFloat32 && c.column_stride == 1 && alpha == 1 &&
         (!p.epilogue->has_addend() || adds_to_itself);
}

bool can_round_in_place(const Problem& p) {
  if (p.epilogue == nullptr) return false;
  const OutputMatrix& c = p.epilogue->c;
  return c.data.precision != Precision::kFloat32 && c.column_stride == 1 &&
         p.epilogue->alpha == 1 && !p.epilogue->has_addend();
}

void cut_into_jobs(const MatmulShape& shape, int64_t m_blocks, int64_t n_blocks, int64_t mr,
                   const Threads& threads, Plan& plan) {
  const auto [batch, m, k, n] = shape;
  // A small M costs what reading B does, and a small K what writing C does.
  const int64_t work = std::max(std::max(m, kMR) * k, m * kMR);
  plan.threads = threads.parts(batch * work * n, kWorkPerThread);
  // Cut the longer side, which repeats the least packing, until the threads' shares are even.
  for (int64_t jobs = batch * m_blocks * n_blocks;
       jobs % plan.threads != 0 && jobs < 16 * plan.threads; jobs = batch * m_blocks * n_blocks) {
    const bool can_cut_m = m / m_blocks >= 2 * mr;
    const bool can_cut_n = n / n_blocks >= 2 * plan.nr;
    if (!can_cut_m && !can_cut_n) break;
    const bool cut_m = !can_cut_n || (can_cut_m && m / m_blocks > n / n_blocks);
    ++(cut_m ? m_blocks : n_blocks);
  }
  plan.mc = block_size(m, m_blocks, mr);
  plan.nc = block_size(n, n_blocks, plan.nr);
}

Plan make_plan(const Problem& p, GemmPath path, const Threads& threads) {
  const auto [batch, m, k, n] = p.shape;
  const MicrokernelInfo kernel = microkernel_info();
  Plan plan{path, kernel.lanes, kernel.nr};
  const bool is_gemv = path == GemmPath::kGemv;
  const int64_t per_word = path == GemmPath::kDpbf16 ? 2 : 1;
  plan.a_in_place = !is_gemv && p.a.has_float_rows();
  // A ragged last panel goes through scratch memory, which only a large N repays.
  plan.sums_in_place =
      can_sum_in_place(p) && (n % plan.lanes == 0 || (!is_gemv && n > 4 * plan.nr));

  int64_t max_kc = is_gemv ? kMaxGemvKC : kMaxKC * per_word;
  if (per_word == 1 && is_bound_by_reading_b(p)) max_kc = kShortKC;
  const int64_t k_blocks = block_count(k, max_kc, kMaxLanes * per_word);
  plan.kc = block_size(k, k_blocks, kMaxLanes * per_word);
  plan.rounds_in_place = k_blocks == 1 && can_round_in_place(p) &&
                         p.epilogue->c.data.precision == Precision::kBFloat16;

  const int64_t words = std::max<int64_t>(divide_up(plan.kc, per_word), 1);
  const int64_t max_nc = is_gemv ? kMaxGemvNC / m : std::min(kMaxNC, words_in_packed_b() / words);
  const int64_t n_blocks = block_count(n, max_nc, plan.nr);
  int64_t m_blocks = 1;
  if (k_blocks > 1 && !plan.sums_in_place) {
    const int64_t ldc = round_up(block_size(n, n_blocks, plan.nr), kMaxLanes);
    m_blocks = block_count(m, kMaxPartialSums / ldc, kMR);
  }

  cut_into_jobs(p.shape, m_blocks, n_blocks, kMR, threads, plan);
  if (k_blocks == 1 && plan.threads > 1) shrink_mc(p.shape, plan);
  return plan;
}

}  // namespace foothill::kernels
