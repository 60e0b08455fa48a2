// SiLU and the GELUs on vectors. Each is x p(x), for a p that needs one exponential.
#if defined(FOOTHILL_KERNELS_ELEMENTWISE_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_ELEMENTWISE_ACTIVATION_INL_H_
#undef FOOTHILL_KERNELS_ELEMENTWISE_ACTIVATION_INL_H_
#else
#define FOOTHILL_KERNELS_ELEMENTWISE_ACTIVATION_INL_H_
#endif

#include "kernels/common/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

struct Point {
  Floats value;
  Floats slope;
};

// In each activation, prepare(x) computes the exponential, and the other two functions are handed
// its result. A NaN may be lost in it, since x still carries it.

// p = sigmoid(beta x).
struct Logistic {
  static constexpr FloatTag d{};

  explicit Logistic(float beta) : beta(beta), swish(beta) {}

  // 1 / p.
  HWY_INLINE Floats prepare(Floats x) const { return swish.divisor(x); }

  HWY_INLINE Floats value(Floats x, Floats divisor) const { return hn::Div(x, divisor); }

  HWY_INLINE Point point(Floats x, Floats divisor) const {
    const Floats p = hn::Div(hn::Set(d, 1.0F), divisor);
    return {hn::Mul(x, p), hn::MulAdd(hn::Mul(x, hn::NegMulAdd(p, p, p)), hn::Set(d, beta), p)};
  }

  float beta;
  Swish swish;
};

// p = (1 + tanh(u / 2)) / 2 with u = x (kLinear + kCubic x^2). That is sigmoid(u), in which nothing
// cancels for a negative u.
struct TanhForm {
  static constexpr FloatTag d{};
  static constexpr float kLinear = 1.59576912F;
  static constexpr float kCubic = kLinear * 0.044715F;

  // exp(-u).
  HWY_INLINE Floats prepare(Floats x) const {
    const Floats factor =
        hn::MulAdd(hn::Mul(x, x), hn::Set(d, -kLog2E * kCubic), hn::Set(d, -kLog2E * kLinear));
#if FOOTHILL_SCALES
    const Floats t = hn::Mul(x, factor);
    const Floats whole = hn::Round(t);
    const Floats fraction = power_of_fraction(hn::Sub(t, whole));
    // Scaling saturates by itself, and an infinite `whole` overrides a NaN fraction.
    return Floats{_mm512_maskz_scalef_ps(-1, fraction.raw, whole.raw)};
#else
    return power_of_two(hn::Clamp(hn::Mul(x, factor), hn::Set(d, -127.0F), hn::Set(d, 128.0F)), 0);
#endif
  }

  HWY_INLINE Floats value(Floats x, Floats e) const {
    return hn::Div(x, hn::Add(e, hn::Set(d, 1.0F)));
  }

  HWY_INLINE Point point(Floats x, Floats e) const {
    const Floats one = hn::Set(d, 1.0F);
    const Floats p = hn::Div(one, hn::Add(e, one));
    // 1 - p. The difference would cancel on the right, and the product overflow on the left.
    const Floats rest = hn::IfThenElse(hn::Gt(e, one), hn::Sub(one, p), hn::Mul(e, p));
    // This is 0 wherever a power of x could overflow, so it is multiplied in first.
    const Floats spread = hn::Mul(x, hn::Mul(p, rest));
    const Floats slope = hn::MulAdd(spread, hn::Set(d, kLinear), p);
    return {hn::Mul(x, p),
            hn::MulAdd(hn::Mul(spread, x), hn::Mul(x, hn::Set(d, 3 * kCubic)), slope)};
  }
};

// p is the normal distribution function, whose tail is computed directly, not as 1 + erf.
struct Gaussian {
  static constexpr FloatTag d{};

  // From here on the bell curve is 0.
  static HWY_INLINE Floats distance(Floats x) { return hn::Min(hn::Abs(x), hn::Set(d, 13.25F)); }

  // exp(-x^2 / 2).
  HWY_INLINE Floats prepare(Floats x) const {
    const Floats a = distance(x);
    return power_of_two(hn::Mul(hn::Mul(a, hn::Set(d, -kLog2E / 2)), a), 0);
  }

  HWY_INLINE Floats value(Floats x, Floats bell) const { return point(x, bell).value; }

  HWY_INLINE Point point(Floats x, Floats bell) const {
    // A minimax fit of tail / bell, with a relative error of 3.6e-7.
    const Floats a = distance(x);
    Floats above = hn::MulAdd(a, hn::Set(d, 0.398892338F), hn::Set(d, 2.80539588F));
    above = hn::MulAdd(above, a, hn::Set(d, 8.51201725F));
    above = hn::MulAdd(above, a, hn::Set(d, 11.7889324F));
    Floats below = hn::MulAdd(hn::Add(a, hn::Set(d, 7.02710488F)), a, hn::Set(d, 22.4182403F));
    below = hn::MulAdd(below, a, hn::Set(d, 35.8360327F));
    below = hn::MulAdd(below, a, hn::Set(d, 23.5778733F));
    const Floats tail = hn::Div(hn::Mul(above, bell), below);
    const Floats p = hn::IfNegativeThenElse(x, tail, hn::Sub(hn::Set(d, 1.0F), tail));
    return {hn::Mul(x, p), hn::MulAdd(hn::Mul(x, bell), hn::Set(d, 0.398942280F), p)};
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
