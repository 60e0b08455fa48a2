// The AVX512_BF16 instructions vdpbf16ps and vcvtne2ps2bf16. Both flush subnormal numbers to zero,
// so each comes with a check that none is involved.
#if defined(FOOTHILL_KERNELS_GEMM_BF16_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_GEMM_BF16_INL_H_
#undef FOOTHILL_KERNELS_GEMM_BF16_INL_H_
#else
#define FOOTHILL_KERNELS_GEMM_BF16_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/common/registers-inl.h"

// The one target that may use them, after a check of the processor.
#undef FOOTHILL_AVX512_BF16
#define FOOTHILL_AVX512_BF16 (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

HWY_INLINE bool has_avx512_bf16() {
#if FOOTHILL_AVX512_BF16
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

#if FOOTHILL_AVX512_BF16
HWY_INLINE bool has_subnormal(__m512 low, __m512 high) {
  constexpr int kSubnormal = 0x20;
  return !_kortestz_mask16_u8(_mm512_fpclass_ps_mask(low, kSubnormal),
                              _mm512_fpclass_ps_mask(high, kSubnormal));
}

// Rounds two vectors to one of bfloat16.
HWY_INLINE __m512i cvtne2ps2bf16(__m512 low, __m512 high) {
  __m512i rounded;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(low), "v"(high));
  return rounded;
}

using HalvesTag = hn::ScalableTag<uint16_t>;
using Halves = hn::Vec<HalvesTag>;

// Highway has no target with this instruction before version 1.1.
HWY_INLINE Floats dpbf16ps(Floats a, Floats b, Floats sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}

// The smallest magnitude among bfloat16 values other than zero. It is infinite if there are none.
class SmallestMagnitude {
 public:
  HWY_INLINE SmallestMagnitude() : least_(hn::Set(HalvesTag(), 0xFFFF)) {}

  HWY_INLINE void include(Halves values) {
    least_ = hn::Min(least_, hn::Sub(hn::Add(values, values), hn::Set(HalvesTag(), 1)));
  }

  HWY_INLINE float value() const {
    const auto half = hn::Min(hn::LowerHalf(least_), hn::UpperHalf(hn::Half<HalvesTag>(), least_));
    const __m128i quarter =
        _mm_min_epu16(_mm256_castsi256_si128(half.raw), _mm256_extracti128_si256(half.raw, 1));
    const uint32_t least = _mm_extract_epi16(_mm_minpos_epu16(quarter), 0);
    return std::bit_cast<float>(std::min((least + 1) / 2, 0x7F80U) << 16);
  }

 private:
  // Of 2 * magnitude - 1, which drops the sign and wraps zero round to the largest value.
  Halves least_;
};

#endif

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
