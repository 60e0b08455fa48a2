// The AVX-512 dot product of bfloat16 pairs, and the measure of its operands that makes it safe.
#if defined(FOOTHILL_KERNELS_MATMUL_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_MATMUL_PAIRS_INL_H_
#undef FOOTHILL_KERNELS_MATMUL_PAIRS_INL_H_
#else
#define FOOTHILL_KERNELS_MATMUL_PAIRS_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/gemm/tile-inl.h"

#if FOOTHILL_PAIRS
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

using HalvesTag = hn::ScalableTag<uint16_t>;
using Halves = hn::Vec<HalvesTag>;

// Highway has no target with this instruction before version 1.1.
HWY_INLINE Floats add_dot_products(Floats a, Floats b, Floats sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}

// Among bfloat16 values other than zero. It is infinite if there are none.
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

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
