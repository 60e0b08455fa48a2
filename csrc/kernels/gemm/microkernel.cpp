// The micro-kernel: an MR x NR tile of C stays in registers while each k adds an outer product,
// by FMA or vdpbf16ps. Edge tiles are smaller instances of the same template.
#include "kernels/gemm/microkernel.h"

#include "kernels/common/cache.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/bf16-inl.h"
#include "kernels/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

template <Arithmetic kArithmetic>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (kArithmetic == Arithmetic::kFma) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (kArithmetic == Arithmetic::kDpbf16) {
#if FOOTHILL_AVX512_BF16
    sum = dpbf16ps(a, b, sum);
#endif
    return sum;
  } else {
    const FloatTag d;
    const hn::RebindToUnsigned<FloatTag> du;
    const Floats high = hn::BitCast(d, hn::Set(du, 0xFFFF0000U));
    sum = hn::MulAdd(hn::And(a, high), hn::And(b, high), sum);
    return hn::MulAdd(hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(du, a))),
                      hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(du, b))), sum);
  }
}

// Where vdpbf16ps is allowed no sum is subnormal, so vcvtne2ps2bf16 is exact. Only the last vector
// may reach beyond N.
template <int kM, int kVectors>
HWY_INLINE void round_tile([[maybe_unused]] const Floats* sums,
                           [[maybe_unused]] const KernelArgs& args, [[maybe_unused]] int64_t row,
                           [[maybe_unused]] int64_t column) {
#if FOOTHILL_AVX512_BF16
  constexpr int64_t kLast = (kVectors - 1) / 2 * 2;
  const HalvesTag d;
  const int64_t stride = args.rounded_stride;
  const int64_t left = std::min(args.n - column, kVectors * kLanes) - kLast * kLanes;
  const auto in_bounds = hn::FirstN(d, left);
  auto* to = reinterpret_cast<uint16_t*>(args.rounded + row * stride + column);
  unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    const auto round = [&](int64_t v) FOOTHILL_INLINE_LAMBDA {
      const Floats* pair = sums + r * kVectors + v;
      return Halves{cvtne2ps2bf16(pair[0].raw, pair[v + 1 < kVectors].raw)};
    };
    if constexpr (kLast > 0) hn::StoreU(round(0), d, to);
    hn::BlendedStore(round(kLast), in_bounds, d, to + kLast * kLanes);
    to += stride;
  });
#endif
}

template <Arithmetic kArithmetic, int kM, int kVectors>
HWY_INLINE void microkernel(const KernelArgs& args, int64_t row, int64_t column, const float* b,
                            int64_t ldb) {
  const FloatTag d;
  const bool rounds = kArithmetic == Arithmetic::kDpbf16 && args.rounded != nullptr;
  const float* a = args.a + row * args.lda;
  float* c = args.c + row * args.ldc + column;
  const int64_t lda = args.lda;
  const int64_t ldc = args.ldc;
  Floats sums[kM * kVectors];
  unrolled<kM * kVectors>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { sums[i] = hn::Zero(d); });
  for (int64_t r = 0; r < kM && kVectors == kNRVectors; ++r) {
    rounds ? prefetch<kL1>(args.rounded, (row + r) * args.rounded_stride + column, kNR)
           : prefetch<kL1>(c, r * ldc, kNR);
  }

  // Unrolling along K would spill accumulators on AVX2.
  for (const float* const end = a + args.k; a != end; ++a, b += ldb) {
    Floats b_row[kVectors];
    unrolled<kVectors>([&](int64_t v)
                           FOOTHILL_INLINE_LAMBDA { b_row[v] = hn::LoadU(d, b + v * kLanes); });
    unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
      const Floats broadcast = hn::Set(d, a[r * lda]);
      unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        Floats& sum = sums[r * kVectors + v];
        sum = multiply_add<kArithmetic>(broadcast, b_row[v], sum);
      });
    });
  }

  if (rounds) return round_tile<kM, kVectors>(sums, args, row, column);

  // Hiding the pointer stops the compiler from working out, and spilling, every address up front.
  asm("" : "+r"(c));
  const bool accumulate = args.accumulate;
  unrolled<kM>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
      float* place = c + v * kLanes;
      const Floats sum = sums[r * kVectors + v];
      hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(d, place)) : sum, d, place);
    });
    c += ldc;
  });
}

// Tiles of one size, side by side.
template <Arithmetic kArithmetic, int kM, int kVectors>
HWY_NOINLINE void multiply_tiles(const KernelArgs& args, const Panels<const float>& b, int64_t row,
                                 int64_t begin, int64_t end) {
  for (int64_t panel = begin; panel < end; ++panel) {
    microkernel<kArithmetic, kM, kVectors>(args, row, panel * kNR, b.data + panel * b.panel_stride,
                                           b.row_stride);
  }
}

template <Arithmetic kArithmetic>
HWY_INLINE void multiply_block(const KernelArgs& args, const Panels<const float>& b) {
  const int64_t vectors = divide_up(args.n, kLanes);
  const int64_t whole = vectors / kNRVectors;
  const int64_t rest = vectors % kNRVectors;
  for (int64_t row = 0, rows = 0; row < args.m; row += rows) {
    // A last tile of one or two rows could not hide FMA's latency, so it gets some of these.
    const int64_t left = args.m - row;
    rows = left <= kMR ? left : left <= kMR + 2 ? 4 : kMR;
    with_constant<kMR>(rows, [&]<int kM>() {
      if (whole > 0) multiply_tiles<kArithmetic, kM, kNRVectors>(args, b, row, 0, whole);
      if (rest == 0) return;
      with_constant<kNRVectors - 1>(rest, [&]<int kVectors>() {
        multiply_tiles<kArithmetic, kM, kVectors>(args, b, row, whole, whole + 1);
      });
    });
  }
}

void multiply_any_block(const KernelArgs& args, const Panels<const float>& b,
                        [[maybe_unused]] Arithmetic arithmetic) {
#if FOOTHILL_AVX512_BF16
  if (arithmetic == Arithmetic::kDpbf16) return multiply_block<Arithmetic::kDpbf16>(args, b);
  if (arithmetic == Arithmetic::kEmulatedDpbf16) {
    return multiply_block<Arithmetic::kEmulatedDpbf16>(args, b);
  }
#endif
  multiply_block<Arithmetic::kFma>(args, b);
}

MicrokernelInfo info() {
#if FOOTHILL_AVX512_BF16
  // Intel's cores issue vdpbf16ps at no more than half the rate of FMA.
  const bool has_dpbf16 = has_avx512_bf16() && __builtin_cpu_is("amd");
#else
  const bool has_dpbf16 = false;
#endif
  return {kLanes, kNR, has_dpbf16};
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(info);
HWY_EXPORT(multiply_any_block);

MicrokernelInfo microkernel_info() {
  return HWY_DYNAMIC_DISPATCH(info)();
}

void run_microkernel(const KernelArgs& args, const Panels<const float>& b, Arithmetic arithmetic) {
  HWY_DYNAMIC_DISPATCH(multiply_any_block)(args, b, arithmetic);
}

}  // namespace foothill::kernels
#endif
