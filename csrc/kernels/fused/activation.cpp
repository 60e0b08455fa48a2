#include "kernels/fused/activation.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/activation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/fused/row-inl.h"
#include "kernels/sigmoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;

struct Point {
  Floats value;
  Floats slope;
};

// Each activation is x p(x), and p needs one exponential. exponent(x) is its argument, and the
// other two functions are handed its result, e.

HWY_INLINE Floats over_one_plus(Floats numerator, Floats e) {
  return hn::Div(numerator, hn::Add(hn::Set(d, 1.0F), e));
}

// p = sigmoid(beta x).
struct Swish {
  float beta;

  HWY_INLINE Floats exponent(Floats x) const { return hn::Mul(x, hn::Set(d, -beta)); }
  HWY_INLINE Floats value(Floats x, Floats e) const { return over_one_plus(x, e); }

  HWY_INLINE Point point(Floats x, Floats e) const {
    const Floats p = over_one_plus(hn::Set(d, 1.0F), e);
    const Floats spread = hn::Mul(x, hn::NegMulAdd(p, p, p));
    return {hn::Mul(x, p), hn::MulAdd(spread, hn::Set(d, beta), p)};
  }
};

// p = (1 + tanh(u)) / 2 = sigmoid(2 u), in which nothing cancels for a negative u.
struct TanhGelu {
  static constexpr float kLinear = 1.59576912F;  // 2 sqrt(2 / pi)
  static constexpr float kCubic = kLinear * 0.044715F;

  HWY_INLINE Floats exponent(Floats x) const {
    return hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(d, -kCubic), hn::Set(d, -kLinear)));
  }

  HWY_INLINE Floats value(Floats x, Floats e) const { return over_one_plus(x, e); }

  HWY_INLINE Point point(Floats x, Floats e) const {
    const Floats p = over_one_plus(hn::Set(d, 1.0F), e);
    // This is 0 wherever a power of x could overflow, so it is multiplied in first.
    const Floats spread = hn::Mul(x, hn::NegMulAdd(p, p, p));
    return {hn::Mul(x, p), hn::MulAdd(hn::Mul(spread, x), hn::Mul(x, hn::Set(d, 3 * kCubic)),
                                      hn::MulAdd(spread, hn::Set(d, kLinear), p))};
  }
};

// p is the normal distribution function, whose tail is computed directly, not as 1 + erf.
struct ErfGelu {
  HWY_INLINE Floats exponent(Floats x) const { return hn::Mul(hn::Mul(x, hn::Set(d, -0.5F)), x); }
  HWY_INLINE Floats value(Floats x, Floats bell) const { return point(x, bell).value; }

  HWY_INLINE Point point(Floats x, Floats bell) const {
    const Floats one = hn::Set(d, 1.0F);
    // A minimax fit of tail / bell, with a relative error of 3.6e-7. Beyond 13.5, bell is 0.
    const Floats a = hn::Min(hn::Abs(x), hn::Set(d, 13.5F));
    Floats above = hn::MulAdd(a, hn::Set(d, 0.398892338F), hn::Set(d, 2.80539588F));
    above = hn::MulAdd(above, a, hn::Set(d, 8.51201725F));
    above = hn::MulAdd(above, a, hn::Set(d, 11.7889324F));
    Floats below = hn::MulAdd(hn::Add(a, hn::Set(d, 7.02710488F)), a, hn::Set(d, 22.4182403F));
    below = hn::MulAdd(below, a, hn::Set(d, 35.8360327F));
    below = hn::MulAdd(below, a, hn::Set(d, 23.5778733F));
    const Floats tail = hn::Div(hn::Mul(above, bell), below);
    const Floats p = hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(one, tail));
    return {hn::Mul(x, p), hn::MulAdd(hn::Mul(x, bell), hn::Set(d, 0.398942280F), p)};
  }
};

// Calls body(function, element) with values of the two types.
template <class Body>
HWY_INLINE void with_types(Activation f, Precision precision, const Body& body) {
  with_element_type(precision, [&](auto element) {
    if (f == Activation::kErfGelu) return body(ErfGelu{}, element);
    if (f == Activation::kTanhGelu) return body(TanhGelu{}, element);
    return body(Swish{f == Activation::kSilu ? 1.0F : 1.702F}, element);
  });
}

// map_row for formula(x, e, others...), with the exponentials of a block computed beforehand. Two
// short chains of dependent instructions let the processor overlap more vectors than one long one.
template <class F, class T, class Formula, class... Others>
HWY_INLINE void map_in_two_steps(F f, int64_t length, T* first, std::type_identity_t<T*> second,
                                 const Formula formula, const T* x, const Others*... others) {
  constexpr int64_t kBlock = 256;
  HWY_ALIGN float exponentials[kBlock];
  for (int64_t i = 0; i < length; i += kBlock) {
    const int64_t count = std::min(kBlock, length - i);
    float* next = exponentials;
    read_row(count, x + i, [&](Floats v) FOOTHILL_STEP {
      hn::Store(exponential(f.exponent(v)), d, next);
      next += kLanes;
    });
    next = exponentials;
    const auto finish = [&](Floats v, auto... rest) FOOTHILL_STEP {
      return formula(v, hn::Load(d, std::exchange(next, next + kLanes)), rest...);
    };
    map_row(count, first + i, second == nullptr ? nullptr : second + i, finish, x + i,
            others + i...);
  }
}

template <class F, class T>
HWY_NOINLINE void activate_elements(F f, const T* x, T* y, int64_t length) {
  const auto formula = [=](Floats v, Floats e)
                           FOOTHILL_STEP { return TwoResults{f.value(v, e), v}; };
  map_in_two_steps(f, length, y, nullptr, formula, x);
}

template <class F, class T>
HWY_NOINLINE void activate_elements_backward(F f, const T* dy, const T* x, T* dx, int64_t length) {
  const auto formula = [=](Floats v, Floats e, Floats g)
                           FOOTHILL_STEP { return TwoResults{hn::Mul(g, f.point(v, e).slope), v}; };
  map_in_two_steps(f, length, dx, nullptr, formula, x, dy);
}

template <class F, class T>
HWY_NOINLINE void gate_elements(F f, const T* gate, const T* linear, T* y, T* activated,
                                int64_t length) {
  const auto formula = [=](Floats a, Floats e, Floats b) FOOTHILL_STEP {
    const Floats value = f.value(a, e);
    return TwoResults{hn::Mul(value, b), value};
  };
  map_in_two_steps(f, length, y, activated, formula, gate, linear);
}

template <class F, class T>
HWY_NOINLINE void gate_elements_backward(F f, const T* dy, const T* gate, const T* linear,
                                         T* d_gate, T* d_linear, int64_t length) {
  const auto formula = [=](Floats a, Floats e, Floats b, Floats g) FOOTHILL_STEP {
    const Point point = f.point(a, e);
    return TwoResults{hn::Mul(hn::Mul(g, b), point.slope), hn::Mul(g, point.value)};
  };
  map_in_two_steps(f, length, d_gate, d_linear, formula, gate, linear, dy);
}

}  // namespace

void activate_run(Activation f, Input x, Output y, int64_t length) {
  with_types(f, x.precision, [&]<class T>(auto function, T) {
    activate_elements(function, x.as<T>(), y.as<T>(), length);
  });
}

void activate_run_backward(Activation f, Input dy, Input x, Output dx, int64_t length) {
  with_types(f, x.precision, [&]<class T>(auto function, T) {
    activate_elements_backward(function, dy.as<T>(), x.as<T>(), dx.as<T>(), length);
  });
}

void gate_run(Activation f, Input gate, Input linear, Output y, Output activated, int64_t length) {
  with_types(f, gate.precision, [&]<class T>(auto function, T) {
    gate_elements(function, gate.as<T>(), linear.as<T>(), y.as<T>(), activated.as<T>(), length);
  });
}

void gate_run_backward(Activation f, Input dy, Input gate, Input linear, Output d_gate,
                       Output d_linear, int64_t length) {
  with_types(f, gate.precision, [&]<class T>(auto function, T) {
    gate_elements_backward(function, dy.as<T>(), gate.as<T>(), linear.as<T>(), d_gate.as<T>(),
                           d_linear.as<T>(), length);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {
namespace {

// Shares elements rather than rows among the threads, since there may be only one row.
// Calls body(row, column, length) for each piece of a row.
template <class Body>
void for_each_run(RowShape shape, const Threads& threads, const Body& body) {
  threads.split(shape.rows * shape.length, kFusedGrain, [&](int64_t begin, int64_t end) {
    int64_t column = begin % shape.length;
    for (int64_t row = begin / shape.length; begin < end; ++row, column = 0) {
      const int64_t length = std::min(shape.length - column, end - begin);
      body(row, column, length);
      begin += length;
    }
  });
}

}  // namespace

HWY_EXPORT(activate_run);
HWY_EXPORT(activate_run_backward);
HWY_EXPORT(gate_run);
HWY_EXPORT(gate_run_backward);

void activate(Activation f, RowShape shape, const Rows& x, Output y, const Threads& threads) {
  for_each_run(shape, threads, [&](int64_t row, int64_t column, int64_t length) {
    HWY_DYNAMIC_DISPATCH(activate_run)(f, x[row] + column, y + (row * shape.length + column),
                                       length);
  });
}

void activate_backward(Activation f, RowShape shape, const Rows& dy, const Rows& x, Output dx,
                       const Threads& threads) {
  for_each_run(shape, threads, [&](int64_t row, int64_t column, int64_t length) {
    HWY_DYNAMIC_DISPATCH(activate_run_backward)(f, dy[row] + column, x[row] + column,
                                                dx + (row * shape.length + column), length);
  });
}

void apply_gate(Activation f, RowShape shape, const Rows& gate, const Rows& linear, Output y,
                Output activated, const Threads& threads) {
  for_each_run(shape, threads, [&](int64_t row, int64_t column, int64_t length) {
    const int64_t at = row * shape.length + column;
    HWY_DYNAMIC_DISPATCH(gate_run)(f, gate[row] + column, linear[row] + column, y + at,
                                   activated ? activated + at : Output(), length);
  });
}

void apply_gate_backward(Activation f, RowShape shape, const Rows& dy, const Rows& gate,
                         const Rows& linear, GateGradients gradients, const Threads& threads) {
  for_each_run(shape, threads, [&](int64_t row, int64_t column, int64_t length) {
    const int64_t at = 2 * row * shape.length + column;
    HWY_DYNAMIC_DISPATCH(gate_run_backward)(f, dy[row] + column, gate[row] + column,
                                            linear[row] + column, gradients.gate + at,
                                            gradients.linear + at, length);
  });
}

}  // namespace foothill::kernels
#endif
