// Rows of pixels times one panel of filters. A network's filters outgrow every cache and each is
// used on few pixels, so the inner loop fetches the next ones from memory as it goes.
#if defined(FOOTHILL_KERNELS_CONV_NHWC_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_CONV_NHWC_PRODUCT_INL_H_
#undef FOOTHILL_KERNELS_CONV_NHWC_PRODUCT_INL_H_
#else
#define FOOTHILL_KERNELS_CONV_NHWC_PRODUCT_INL_H_
#endif

#include <algorithm>

#include "kernels/common/cache.h"
#include "kernels/gemm/microkernel-inl.h"
#include "kernels/gemm/microkernel.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// Each step along K prefetches at `address`, and moves it on.
struct Lookahead {
  uintptr_t address = 0;
  int64_t step = 0;  // In bytes.

  HWY_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kL2);  // NOLINT(*-int-to-ptr)
    address += step;
  }
};

// Covers `floats` in so many steps, or as many as can be without skipping a line.
inline Lookahead lookahead(const float* from, int64_t floats, int64_t steps) {
  return {reinterpret_cast<uintptr_t>(from), std::min(divide_up(4 * floats, steps), kCacheLine)};
}

struct PanelProduct {
  const float* a;
  int64_t lda;
  int64_t m;
  int64_t k;
  const float* b;
  int64_t width;  // Of B, in whole vectors.
  Lookahead next_a;
  Lookahead next_b = {};
};

template <int kM, int kVectors>
HWY_NOINLINE void multiply_tile(PanelProduct& p, const float* a, const float* b, int64_t k,
                                bool accumulate, float* c) {
  const FloatTag d;
  const int64_t lda = p.lda;
  Lookahead next_a = p.next_a;
  Lookahead next_b = p.next_b;
  Floats sums[kM * kVectors];
  unrolled<kM * kVectors>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { sums[i] = hn::Zero(d); });
  const float* const end = a + k;
  do {
    next_a.advance();
    next_b.advance();
    Floats b_row[kVectors];
    unrolled<kVectors>([&](int64_t v)
                           FOOTHILL_INLINE_LAMBDA { b_row[v] = hn::Load(d, b + v * kLanes); });
    unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
      const Floats broadcast = hn::Set(d, a[r * lda]);
      unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        sums[r * kVectors + v] = hn::MulAdd(broadcast, b_row[v], sums[r * kVectors + v]);
      });
    });
    b += kVectors * kLanes;
  } while (++a != end);
  p.next_a.address = next_a.address;
  p.next_b.address = next_b.address;
  unrolled<kM * kVectors>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
    float* place = c + i / kVectors * kNR + i % kVectors * kLanes;
    hn::Store(accumulate ? hn::Add(sums[i], hn::Load(d, place)) : sums[i], d, place);
  });
}

// Leaves a row of NR sums in `c` for each row of A. Calls before(row, rows) and after(row, rows)
// round the last step of each tile.
template <class Before, class After>
HWY_INLINE void multiply_panel(PanelProduct& p, float* c, const Before& before,
                               const After& after) {
  constexpr int64_t kKC = 256;
  const int64_t kc = divide_up(p.k, divide_up(p.k, kKC));
  for (int64_t done = 0; done < p.k; done += kc) {
    const int64_t k = std::min(kc, p.k - done);
    const bool last = done + k == p.k;
    const float* b = p.b + done * p.width;
    p.next_b = lookahead(b + k * p.width, p.width, divide_up(p.m, kMR));
    for (int64_t row = 0, rows = 0; row < p.m; row += rows) {
      // A last tile of one or two rows could not hide FMA's latency, so it gets some of these.
      const int64_t left = p.m - row;
      rows = left <= kMR ? left : left <= kMR + 2 ? 4 : kMR;
      if (last) before(row, rows);
      with_constant<kMR>(rows, [&]<int kM>() {
        with_constant<kNRVectors>(p.width / kLanes, [&]<int kVectors>() {
          multiply_tile<kM, kVectors>(p, p.a + row * p.lda + done, b, k, done > 0, c + row * kNR);
        });
      });
      if (last) after(row, rows);
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
