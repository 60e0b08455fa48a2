// Small arrays of vectors that stay in registers: compile-time loops over them, and their
// transpose.
#if defined(FOOTHILL_KERNELS_REGISTERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_REGISTERS_INL_H_
#undef FOOTHILL_KERNELS_REGISTERS_INL_H_
#else
#define FOOTHILL_KERNELS_REGISTERS_INL_H_
#endif

#include <cstdint>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// Calls body(0) to body(kCount - 1) in straight-line code, which keeps arrays in registers.
template <int64_t kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(kCount - 1);
  }
}

// Calls body.operator()<count>() for a run-time count between 1 and kMax.
template <int kMax, class Body>
HWY_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return with_constant<kMax - 1>(count, body);
  }
  body.template operator()<kMax>();
}

// Transposes a kLanes by kLanes block.
HWY_INLINE void transpose([[maybe_unused]] Floats (&v)[kLanes]) {
#if HWY_TARGET == HWY_AVX2
  // Shuffles that cross 128-bit halves are dear here, so only the last round has them.
  const FloatTag d;
  Floats t[kLanes];
  unrolled<2>([&](int64_t half) FOOTHILL_INLINE_LAMBDA {
    const Floats* in = v + 4 * half;
    const Floats low02 = hn::InterleaveLower(d, in[0], in[2]);
    const Floats low13 = hn::InterleaveLower(d, in[1], in[3]);
    const Floats high02 = hn::InterleaveUpper(d, in[0], in[2]);
    const Floats high13 = hn::InterleaveUpper(d, in[1], in[3]);
    t[4 * half] = hn::InterleaveLower(d, low02, low13);
    t[4 * half + 1] = hn::InterleaveUpper(d, low02, low13);
    t[4 * half + 2] = hn::InterleaveLower(d, high02, high13);
    t[4 * half + 3] = hn::InterleaveUpper(d, high02, high13);
  });
  unrolled<4>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
    v[i] = hn::ConcatLowerLower(d, t[i + 4], t[i]);
    v[i + 4] = hn::ConcatUpperUpper(d, t[i + 4], t[i]);
  });
#elif HWY_TARGET != HWY_SCALAR
  // Each round rotates the bits of (vector, lane) by one place.
  const FloatTag d;
  unrolled<hwy::CeilLog2(kLanes)>([&](int64_t /*round*/) FOOTHILL_INLINE_LAMBDA {
    Floats t[kLanes];
    unrolled<kLanes / 2>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      t[i] = hn::ConcatEven(d, v[2 * i + 1], v[2 * i]);
      t[i + kLanes / 2] = hn::ConcatOdd(d, v[2 * i + 1], v[2 * i]);
    });
    unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { v[i] = t[i]; });
  });
#endif
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
