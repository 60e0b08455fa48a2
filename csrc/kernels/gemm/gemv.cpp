// GEMV, for M up to kMaxGemvM. It is bound by memory, so B is read once, unpacked: by AXPYs if its
// rows are contiguous, and by dot products if its columns are.
#include <algorithm>

#include "kernels/common/cache.h"
#include "kernels/common/paths.h"
#include "kernels/gemm/matmul.h"
#include "kernels/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/gemv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBytesAhead = 2048;

// C += A[:, steps] B[steps, :], for kSteps values of k that are `spacing` apart.
template <int kM, int kSteps, class T>
HWY_INLINE void axpy(const KernelArgs args, int64_t k, int64_t spacing, const T* b, int64_t ldb) {
  const FloatTag d;
  Floats scales[kM * kSteps];
  unrolled<kM * kSteps>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
    scales[i] = hn::Set(d, args.a[i / kSteps * args.lda + k + i % kSteps * spacing]);
  });
  const auto add_vector = [&](int64_t at, int64_t count) FOOTHILL_INLINE_LAMBDA {
    Floats partial[kM];
    unrolled<kSteps>([&](int64_t step) FOOTHILL_INLINE_LAMBDA {
      const T* from = b + (k + step * spacing) * ldb + at;
      if constexpr (kM > 2) prefetch<kL2>(from, kSteps * ldb);
      const Floats right = count == kLanes ? load(d, from) : load(d, from, count);
      unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats scale = scales[r * kSteps + step];
        partial[r] = step == 0 ? hn::Mul(scale, right) : hn::MulAdd(scale, right, partial[r]);
      });
    });
    unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
      float* sums = args.c + r * args.ldc + at;
      hn::StoreU(hn::Add(hn::LoadU(d, sums), partial[r]), d, sums);
    });
  };
  int64_t at = 0;
  for (; at + kLanes <= args.n; at += kLanes) add_vector(at, kLanes);
  if (at < args.n) add_vector(at, args.n - at);
}

template <int kM, class T>
void gemv_by_axpys(const KernelArgs& args, const T* b, int64_t ldb) {
  constexpr int kSteps = kM == 1 ? 8 : 4;
  int64_t k = 0;
  if constexpr (kM == 1 && !kHas32Registers) {
    // Four long streams are a tenth quicker on Zen 3. Short rows are one stream as they are.
    const int64_t quarter = args.n >= 512 ? args.k / 4 : 0;
    for (; k < quarter; ++k) axpy<kM, 4>(args, k, quarter, b, ldb);
    k = 4 * quarter;
  }
  for (; k + kSteps <= args.k; k += kSteps) {
    axpy<kM, kSteps>(args, k, 1, b, ldb);
  }
  for (; k < args.k; ++k) axpy<kM, 1>(args, k, 1, b, ldb);
}

#if HWY_TARGET != HWY_SCALAR
// The sums of neighbouring lanes: those of `low`, and then those of `high`.
HWY_INLINE Floats fold(Floats low, Floats high) {
  return hn::Add(hn::ConcatEven(FloatTag(), high, low), hn::ConcatOdd(FloatTag(), high, low));
}
#endif

// to[i * step] += the sum of the lanes of v[i]. Folding four vectors together shares the shuffles.
template <int kCount>
HWY_INLINE void add_sums_of_lanes(const Floats* v, float* to, int64_t step) {
  const FloatTag d;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount == 4) {
    Floats all = fold(fold(v[0], v[1]), fold(v[2], v[3]));
    unrolled<hwy::CeilLog2(kLanes / 4)>([&](int64_t /*round*/)
                                            FOOTHILL_INLINE_LAMBDA { all = fold(all, all); });
    HWY_ALIGN float lanes[kLanes];
    hn::Store(all, d, lanes);
    for (int i = 0; i < kCount; ++i) to[i * step] += lanes[i];
    return;
  }
#endif
  for (int i = 0; i < kCount; ++i) to[i * step] += sum_of_lanes(d, v[i]);
}

// Adds the dot products for kColumns columns that are `spacing` apart, and each contiguous in `b`.
// `overruns` lets a column that is shorter than a vector be loaded with those that follow it.
template <int kM, int kColumns, class T>
HWY_INLINE void add_dot_products(const KernelArgs& args, int64_t column, int64_t spacing,
                                 const T* b, int64_t ldb, bool overruns) {
  const FloatTag d;
  Floats dots[kM * kColumns];
  unrolled<kM * kColumns>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { dots[i] = hn::Zero(d); });
  const auto add_vector = [&](int64_t k, const auto& read) FOOTHILL_INLINE_LAMBDA {
    unrolled<kColumns>([&](int64_t c) FOOTHILL_INLINE_LAMBDA {
      const T* from = b + (column + c * spacing) * ldb + k;
      prefetch<kL2>(from, kBytesAhead / sizeof(T));
      const Floats right = read(from);
      unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
        const Floats left = read(args.a + r * args.lda + k);
        dots[r * kColumns + c] = hn::MulAdd(left, right, dots[r * kColumns + c]);
      });
    });
  };
  int64_t k = 0;
  for (; k + kLanes <= args.k; k += kLanes) {
    add_vector(k, [&](const auto* from) FOOTHILL_INLINE_LAMBDA { return load(d, from); });
  }
  if (const int64_t rest = args.k - k; rest > 0 && k > 0) {
    // Part of a vector is slow to load, so the last overlaps the one before.
    add_vector(args.k - kLanes, [&](const auto* from) FOOTHILL_INLINE_LAMBDA {
      return hn::IfThenZeroElse(hn::FirstN(d, kLanes - rest), load(d, from));
    });
  } else if (overruns) {
    add_vector(0, [&](const auto* from) FOOTHILL_INLINE_LAMBDA {
      return hn::IfThenElseZero(hn::FirstN(d, rest), load(d, from));
    });
  } else if (rest > 0) {
    add_vector(0, [&](const auto* from) FOOTHILL_INLINE_LAMBDA { return load(d, from, rest); });
  }
  unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    add_sums_of_lanes<kColumns>(dots + r * kColumns, args.c + r * args.ldc + column, spacing);
  });
}

// Columns taken together are far apart, so that memory sees a few long streams, not many short
// ones.
template <int kM, class T>
void gemv_by_dots(const KernelArgs args, const T* b, int64_t ldb) {
  constexpr int kColumns = kHas32Registers || kM <= 3 ? 4 : 2;
  const bool overruns = args.k > 0 && args.k < kLanes && ldb == args.k && args.n > kLanes;
  const int64_t spacing = (args.n - (overruns ? kLanes : 0)) / kColumns;
  for (int64_t column = 0; column < spacing; ++column) {
    add_dot_products<kM, kColumns>(args, column, spacing, b, ldb, overruns);
  }
  for (int64_t column = spacing * kColumns; column < args.n; ++column) {
    add_dot_products<kM, 1>(args, column, 0, b, ldb, false);
  }
}

#if HWY_TARGET != HWY_SCALAR
// Lane i of the result is the sum of the lanes of v[i].
HWY_INLINE Floats sums_of_lanes(Floats (&v)[kLanes]) {
  unrolled<hwy::CeilLog2(kLanes)>([&](int64_t round) FOOTHILL_INLINE_LAMBDA {
    unrolled<kLanes / 2>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      if (i < kLanes / 2 >> round) v[i] = fold(v[2 * i], v[2 * i + 1]);
    });
  });
  return v[0];
}

// With a small K, as in attention, a dot product would spend most of its time summing lanes. So a
// vector's worth are summed at once. K is a multiple of kStep. Returns how many columns it did.
template <int kM, class T>
HWY_NOINLINE int64_t gemv_by_short_dots(const KernelArgs args, const T* b, int64_t ldb) {
  constexpr int64_t kColumns = kLanes / kM;
  constexpr int64_t kStreams = 4;  // As in gemv_by_dots().
  constexpr int64_t kAdjacent = kColumns / kStreams;
  constexpr bool kInPairs = std::is_same_v<T, BFloat16>;
  constexpr int64_t kStep = kInPairs ? 2 * kLanes : kLanes;
  const FloatTag d;
  const int64_t spacing = args.n / kColumns * kAdjacent;
  for (int64_t column = 0; column < spacing; column += kAdjacent, b += kAdjacent * ldb) {
    Floats dots[kLanes];
    unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { dots[i] = hn::Zero(d); });
    for (int64_t k = 0; k < args.k; k += kStep) {
      const T* from = b + k;
      unrolled<kColumns>([&](int64_t c) FOOTHILL_INLINE_LAMBDA {
        prefetch<kL2>(from, kBytesAhead / sizeof(T));
        unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
          const float* a = args.a + r * args.lda + k;
          const Floats left = hn::LoadU(d, a);
          Floats& dot = dots[r * kColumns + c];
          if constexpr (kInPairs) {
            const Floats rest = hn::LoadU(d, a + kLanes);
            dot = hn::MulAdd(hn::ConcatEven(d, rest, left), BFloat16Pairs(from).even(), dot);
            dot = hn::MulAdd(hn::ConcatOdd(d, rest, left), BFloat16Pairs(from).odd(), dot);
          } else {
            dot = hn::MulAdd(left, load(d, from), dot);
          }
        });
        from += ((c + 1) % kAdjacent == 0 ? spacing - kAdjacent + 1 : 1) * ldb;
        asm("" : "+r"(from));  // Or the compiler keeps a pointer for each column, and spills them.
      });
    }
    HWY_ALIGN float totals[kLanes];
    hn::Store(sums_of_lanes(dots), d, totals);
    const hn::CappedTag<float, kAdjacent> part;
    unrolled<kM * kStreams>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      float* sums = args.c + i / kStreams * args.ldc + i % kStreams * spacing + column;
      hn::StoreU(hn::Add(hn::LoadU(part, sums), hn::Load(part, totals + i * kAdjacent)), part,
                 sums);
    });
  }
  return spacing * kStreams;
}
#endif

// In float32 or with a larger M, summing lanes is not what takes the time.
constexpr bool has_short_dots(int64_t m, int64_t element_size) {
  return element_size == 2 && m <= 2 && kLanes >= 8;
}

enum class Path { kAxpys, kShortDots, kDots };

Path select(const KernelArgs& args, const InputMatrix& b) {
  const bool by_rows = b.column_stride == 1;
  const int64_t k_step = b.data.precision == Precision::kBFloat16 ? 2 * kLanes : kLanes;
  return choose_path<Path>({
      {Path::kAxpys, "gemv.axpys", by_rows},
      {Path::kShortDots, "gemv.short_dots",
       !by_rows && has_short_dots(args.m, size_of(b.data.precision)) && args.k % k_step == 0,
       args.k > 0 && args.k <= 256},
      {Path::kDots, "gemv.dots", !by_rows},
  });
}

}  // namespace

void any_gemv(const KernelArgs& args, const InputMatrix& b) {
  for (int64_t row = 0; row < args.m && !args.accumulate; ++row) {
    std::fill_n(args.c + row * args.ldc, round_up(args.n, kLanes), 0.0F);
  }
  const Path path = select(args, b);
  with_element_type(b.data.precision, [&]<class T>(T) {
    with_constant<kMaxGemvM>(args.m, [&]<int kM>() {
      if (path == Path::kAxpys) return gemv_by_axpys<kM>(args, b.data.as<T>(), b.row_stride);
      KernelArgs rest = args;
      const T* columns = b.data.as<T>();
#if HWY_TARGET != HWY_SCALAR
      if constexpr (has_short_dots(kM, sizeof(T))) {
        if (path == Path::kShortDots) {
          const int64_t done = gemv_by_short_dots<kM>(args, columns, b.column_stride);
          if (done == args.n) return;
          rest.n -= done;
          rest.c += done;
          columns += done * b.column_stride;
        }
      }
#endif
      gemv_by_dots<kM>(rest, columns, b.column_stride);
    });
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(any_gemv);

void gemv(const KernelArgs& args, const InputMatrix& b) {
  HWY_DYNAMIC_DISPATCH(any_gemv)(args, b);
}

}  // namespace foothill::kernels
#endif
