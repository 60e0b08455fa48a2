// The logistic function and swish on float32 vectors, for every instruction set.
#if defined(FOOTHILL_KERNELS_SIGMOID_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_SIGMOID_INL_H_
#undef FOOTHILL_KERNELS_SIGMOID_INL_H_
#else
#define FOOTHILL_KERNELS_SIGMOID_INL_H_
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

HWY_INLINE Floats clamp_keeping_nan(Floats x, Floats low, Floats high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(high, hn::Max(low, x));  // These return their second operand if either is NaN.
#else
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
#endif
}

// e^x with a relative error below 3e-7. It is 0 below -87.7 and infinite above 88.3, where the
// true value is at the edge of float32's range, and NaN for NaN.
HWY_INLINE Floats exponential(Floats x) {
  const FloatTag d;
  x = clamp_keeping_nan(x, hn::Set(d, -88.0F), hn::Set(d, 89.0F));
  // x = n ln 2 + r. Adding this constant rounds n, and leaves its biased form in the low bits.
  const Floats rounder = hn::Set(d, 0x1.8p23F + 127);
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
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), biased));
  return hn::Mul(series, hn::BitCast(d, power));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = hn::Set(FloatTag(), 1.0F);
  return hn::Div(one, hn::Add(one, exponential(hn::Neg(x))));
}

// x * sigmoid(beta * x).
HWY_INLINE Floats swish(Floats x, Floats beta) {
  return hn::Div(x, hn::Add(hn::Set(FloatTag(), 1.0F), exponential(hn::Mul(hn::Neg(beta), x))));
}

// With p = sigmoid(beta * x), swish has the slope p + beta * x * p * (1 - p).
HWY_INLINE Floats swish_derivative(Floats x, Floats beta) {
  const Floats scaled = hn::Mul(beta, x);
  const Floats p = sigmoid(scaled);
  return hn::MulAdd(scaled, hn::NegMulAdd(p, p, p), p);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
