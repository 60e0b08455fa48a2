// Exponentials and swish on float32 vectors, for every instruction set.
#if defined(FOOTHILL_KERNELS_EXPONENTIAL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_EXPONENTIAL_INL_H_
#undef FOOTHILL_KERNELS_EXPONENTIAL_INL_H_
#else
#define FOOTHILL_KERNELS_EXPONENTIAL_INL_H_
#endif

#include <algorithm>
#include <array>
#include <numbers>
#include <utility>

#include "kernels/common/simd-inl.h"

// Whether one instruction multiplies by any power of two.
#undef FOOTHILL_SCALES
#define FOOTHILL_SCALES (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

HWY_INLINE Floats clamp_keeping_nan(Floats x, Floats low, Floats high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(high, hn::Max(low, x));  // These return their second operand if either is NaN.
#else
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
#endif
}

// Adding this rounds a number to a whole n, and leaves n's biased form in the low bits.
inline constexpr float kExponentRounder = 0x1.8p23F + 127;

// 2^n, from such a sum.
HWY_INLINE Floats power_of_whole(Floats biased) {
  const hn::RebindToUnsigned<FloatTag> du;
  return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(du, biased)));
}

// e^x with a relative error below 3e-7. It is 0 below -87.7 and infinite above 88.3, where the
// true value is at the edge of float32's range, and NaN for NaN.
HWY_INLINE Floats exponential(Floats x) {
  const FloatTag d;
  x = clamp_keeping_nan(x, hn::Set(d, -88.0F), hn::Set(d, 89.0F));
  // x = n ln 2 + r.
  const Floats rounder = hn::Set(d, kExponentRounder);
  const Floats biased = hn::MulAdd(x, hn::Set(d, 1.44269504F), rounder);
  const Floats n = hn::Sub(biased, rounder);
  Floats r = hn::NegMulAdd(n, hn::Set(d, 0.693359375F), x);
  r = hn::NegMulAdd(n, hn::Set(d, -2.12194440e-4F), r);
  // A minimax fit of e^r for |r| <= ln 2 / 2.
  Floats series = hn::MulAdd(r, hn::Set(d, 0.00829027221F), hn::Set(d, 0.0418981612F));
  series = hn::MulAdd(series, r, hn::Set(d, 0.166676387F));
  series = hn::MulAdd(series, r, hn::Set(d, 0.499991477F));
  series = hn::MulAdd(series, r, hn::Set(d, 0.999999702F));
  series = hn::MulAdd(series, r, hn::Set(d, 1.0F));
  return hn::Mul(series, power_of_whole(biased));
}

inline constexpr float kLog2E = 1.44269504F;

// A minimax fit of 2^r for |r| <= 1/2.
HWY_INLINE Floats power_of_fraction(Floats r) {
  const FloatTag d;
  Floats series = hn::MulAdd(r, hn::Set(d, 0.00132647423F), hn::Set(d, 0.00967151798F));
  series = hn::MulAdd(series, r, hn::Set(d, 0.0555073376F));
  series = hn::MulAdd(series, r, hn::Set(d, 0.24022242F));
  series = hn::MulAdd(series, r, hn::Set(d, 0.693146978F));
  return hn::MulAdd(series, r, hn::Set(d, 1.0F));
}

// 2^t + addend for t from -127, which counts as 0, to 128, which counts as infinity. The relative
// error is below 3e-7. Callers fold log2(e) into factors that they have anyway, which makes this
// a fifth shorter than exponential().
HWY_INLINE Floats power_of_two(Floats t, float addend) {
  const FloatTag d;
  const Floats rounder = hn::Set(d, kExponentRounder);
  const Floats biased = hn::Add(t, rounder);
  const Floats r = hn::Sub(t, hn::Sub(biased, rounder));
  return hn::MulAdd(power_of_fraction(r), power_of_whole(biased), hn::Set(d, addend));
}

#if FOOTHILL_SCALES
// 2^(i / 32), where i is the five lowest bits of each lane.
HWY_INLINE Floats power_of_step(Floats bits) {
  alignas(64) static constexpr auto kPowers = [] {
    constexpr double kRoot = 1.0218971486541166;
    std::array<float, 32> powers{};
    double power = 1;
    for (float& entry : powers) entry = static_cast<float>(std::exchange(power, power * kRoot));
    return powers;
  }();
  return Floats{_mm512_permutex2var_ps(
      _mm512_load_ps(kPowers.data()), _mm512_castps_si512(bits.raw), _mm512_load_ps(&kPowers[16]))};
}
#endif

// x sigmoid(beta x). Its exponent is carried in two parts, so that no digit of x is lost.
class Swish {
 public:
  explicit Swish(float beta)
      : beta_(beta),
        high_(-kLog2E * beta),
        low_(static_cast<float>(-std::numbers::log2e * beta - high_)),
        least_(std::min(-127 / high_, 128 / high_)),
        most_(std::max(-127 / high_, 128 / high_)) {}

  HWY_INLINE Floats value(Floats x) const { return hn::Div(x, divisor(x)); }

  // With p = sigmoid(beta x), it is p + beta x p (1 - p).
  HWY_INLINE Floats slope(Floats x) const {
    const FloatTag d;
    const Floats p = hn::Div(hn::Set(d, 1.0F), divisor(x));
    return hn::MulAdd(hn::Mul(hn::Set(d, beta_), x), hn::NegMulAdd(p, p, p), p);
  }

  // 1 / sigmoid(beta x).
  HWY_INLINE Floats divisor(Floats x) const {
    const FloatTag d;
#if FOOTHILL_SCALES
    constexpr int kSmallerMagnitude = 2;
    // The exponent is n + r. Adding this constant rounds n to 32nds, which land in the low bits.
    const Floats rounder = hn::Set(d, 0x1.8p18F);
    const Floats biased = hn::MulAdd(x, hn::Set(d, high_), rounder);
    const Floats n = hn::Sub(biased, rounder);
    Floats r = hn::MulAdd(x, hn::Set(d, low_), hn::MulSub(x, hn::Set(d, high_), n));
    // It exceeds 1, or is NaN, only where the power of n saturates.
    r.raw = _mm512_range_ps(r.raw, _mm512_set1_ps(1), kSmallerMagnitude);
    const Floats power{_mm512_maskz_scalef_ps(-1, power_of_step(biased).raw, n.raw)};
    // A minimax fit of 2^r for |r| <= 1/64.
    const Floats one = hn::Set(d, 1.0F);
    const Floats series = hn::MulAdd(r, hn::Set(d, 0.240226507F), hn::Set(d, 0.693157344F));
    return hn::MulAdd(hn::MulAdd(series, r, one), power, one);
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
    x = clamp_keeping_nan(x, hn::Set(d, least_), hn::Set(d, most_));
    const Floats rounder = hn::Set(d, kExponentRounder);
    const Floats biased = hn::MulAdd(x, hn::Set(d, high_), rounder);
    const Floats n = hn::Sub(biased, rounder);
    const Floats r = hn::MulAdd(x, hn::Set(d, low_), hn::MulSub(x, hn::Set(d, high_), n));
    return hn::MulAdd(power_of_fraction(r), power_of_whole(biased), hn::Set(d, 1.0F));
#else
    return hn::Add(hn::Set(d, 1.0F), exponential(hn::Mul(hn::Set(d, -beta_), x)));
#endif
  }

 private:
  float beta_;
  [[maybe_unused]] float high_;
  [[maybe_unused]] float low_;
  // The values of x between which the power goes from 0 to infinity, or back.
  [[maybe_unused]] float least_;
  [[maybe_unused]] float most_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
