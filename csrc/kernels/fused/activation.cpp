#include "kernels/fused/activation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/activation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/fused/row-inl.h"
#include "kernels/sigmoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;

// A caller that wants only the value pays for no slope, since all of it is inlined.
struct Point {
  Floats value;
  Floats slope;
};

// x p with p = sigmoid(beta x).
struct Swish {
  float beta;

  HWY_INLINE Point operator()(Floats x) const {
    const Floats p = sigmoid(hn::Mul(x, hn::Set(d, beta)));
    const Floats spread = hn::Mul(x, hn::NegMulAdd(p, p, p));
    return {hn::Mul(x, p), hn::MulAdd(spread, hn::Set(d, beta), p)};
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2 u), in which nothing cancels for a negative u.
struct TanhGelu {
  static constexpr float kLinear = 1.59576912F;  // 2 sqrt(2 / pi)
  static constexpr float kCubic = kLinear * 0.044715F;

  HWY_INLINE Point operator()(Floats x) const {
    const Floats linear = hn::Set(d, kLinear);
    const Floats p = sigmoid(hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(d, kCubic), linear)));
    // This is 0 wherever a power of x could overflow, so it is multiplied in first.
    const Floats spread = hn::Mul(x, hn::NegMulAdd(p, p, p));
    return {hn::Mul(x, p), hn::MulAdd(hn::Mul(spread, x), hn::Mul(x, hn::Set(d, 3 * kCubic)),
                                      hn::MulAdd(spread, linear, p))};
  }
};

// x times the normal distribution function, whose tail is computed directly, not as 1 + erf.
struct ErfGelu {
  HWY_INLINE Point operator()(Floats x) const {
    const Floats one = hn::Set(d, 1.0F);
    const Floats bell = exponential(hn::Mul(hn::Mul(x, hn::Set(d, -0.5F)), x));
    const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(d, 0.3015625F), one));
    // A minimax fit of tail / (bell t) for |x| <= 13.5, with a relative error of 1.1e-7.
    Floats series = hn::MulAdd(t, hn::Set(d, 0.0363016787F), hn::Set(d, -0.157137928F));
    series = hn::MulAdd(series, t, hn::Set(d, 0.201879881F));
    series = hn::MulAdd(series, t, hn::Set(d, -0.0504539534F));
    series = hn::MulAdd(series, t, hn::Set(d, 0.127068224F));
    series = hn::MulAdd(series, t, hn::Set(d, 0.100757646F));
    series = hn::MulAdd(series, t, hn::Set(d, 0.121329451F));
    series = hn::MulAdd(series, t, hn::Set(d, 0.120254947F));
    const Floats tail = hn::Mul(series, hn::Mul(bell, t));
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

template <class F, class T>
HWY_NOINLINE void activate_elements(F f, const T* x, T* y, int64_t length) {
  for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_STEP {
    store(f(load(d, x + i, count...)).value, d, y + i, count...);
  });
}

template <class F, class T>
HWY_NOINLINE void activate_elements_backward(F f, const T* dy, const T* x, T* dx, int64_t length) {
  for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_STEP {
    const Floats slope = f(load(d, x + i, count...)).slope;
    store(hn::Mul(load(d, dy + i, count...), slope), d, dx + i, count...);
  });
}

template <class F, class T>
HWY_NOINLINE void gate_elements(F f, const T* gate, const T* linear, T* y, T* activated,
                                int64_t length) {
  for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_STEP {
    const Floats value = f(load(d, gate + i, count...)).value;
    store(hn::Mul(value, load(d, linear + i, count...)), d, y + i, count...);
    if (activated != nullptr) store(value, d, activated + i, count...);
  });
}

template <class F, class T>
HWY_NOINLINE void gate_elements_backward(F f, const T* dy, const T* gate, const T* linear,
                                         T* d_gate, T* d_linear, int64_t length) {
  for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_STEP {
    const Point point = f(load(d, gate + i, count...));
    const Floats g = load(d, dy + i, count...);
    const Floats scaled = hn::Mul(g, load(d, linear + i, count...));
    store(hn::Mul(scaled, point.slope), d, d_gate + i, count...);
    store(hn::Mul(g, point.value), d, d_linear + i, count...);
  });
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
