// One loop template serves every activation, forward and backward, with or without a gate.
#include "kernels/elementwise/activation.h"

#include <utility>

#include "kernels/common/shared_work.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/activation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/activation-inl.h"
#include "kernels/elementwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;

// Calls body(function, element) with values of the two types.
template <class Body>
HWY_INLINE void with_types(Activation f, Precision precision, const Body& body) {
  with_element_type(precision, [&](auto element) {
    if (f == Activation::kErfGelu) return body(Gaussian{}, element);
    if (f == Activation::kTanhGelu) return body(TanhForm{}, element);
    return body(Logistic{f == Activation::kSilu ? 1.0F : 1.702F}, element);
  });
}

// map_row for formula(x, f.prepare(x), others...), preparing a block at a time. Two
// short chains of dependent instructions let the processor overlap more vectors than one long one.
template <class F, class T, class Formula, class... Others>
HWY_INLINE void map_in_two_steps(F f, int64_t length, T* first, std::type_identity_t<T*> second,
                                 const Formula formula, const T* x, const Others*... others) {
  constexpr int64_t kBlock = 256;
  HWY_ALIGN float prepared[kBlock];
  for (int64_t i = 0; i < length; i += kBlock) {
    const int64_t count = std::min(kBlock, length - i);
    float* next = prepared;
    read_row(count, x + i, [&](Floats v) FOOTHILL_INLINE_LAMBDA {
      hn::Store(f.prepare(v), d, next);
      next += kLanes;
    });
    next = prepared;
    const auto finish = [&](Floats v, auto... rest) FOOTHILL_INLINE_LAMBDA {
      return formula(v, hn::Load(d, std::exchange(next, next + kLanes)), rest...);
    };
    map_row(count, first + i, second == nullptr ? nullptr : second + i, finish, x + i,
            others + i...);
  }
}

template <class F, class T>
HWY_NOINLINE void activate_elements(F f, const T* x, T* y, int64_t length) {
  const auto formula = [=](Floats v, Floats e)
                           FOOTHILL_INLINE_LAMBDA { return TwoResults{f.value(v, e), v}; };
  map_in_two_steps(f, length, y, nullptr, formula, x);
}

template <class F, class T>
HWY_NOINLINE void activate_elements_backward(F f, const T* dy, const T* x, T* dx, int64_t length) {
  const auto formula = [=](Floats v, Floats e, Floats g) FOOTHILL_INLINE_LAMBDA {
    return TwoResults{hn::Mul(g, f.point(v, e).slope), v};
  };
  map_in_two_steps(f, length, dx, nullptr, formula, x, dy);
}

template <class F, class T>
HWY_NOINLINE void gate_elements(F f, const T* gate, const T* linear, T* y, T* activated,
                                int64_t length) {
  const auto formula = [=](Floats a, Floats e, Floats b) FOOTHILL_INLINE_LAMBDA {
    const Floats value = f.value(a, e);
    return TwoResults{hn::Mul(value, b), value};
  };
  map_in_two_steps(f, length, y, activated, formula, gate, linear);
}

template <class F, class T>
HWY_NOINLINE void gate_elements_backward(F f, const T* dy, const T* gate, const T* linear,
                                         T* d_gate, T* d_linear, int64_t length) {
  const auto formula = [=](Floats a, Floats e, Floats b, Floats g) FOOTHILL_INLINE_LAMBDA {
    const Point point = f.point(a, e);
    return TwoResults{hn::Mul(hn::Mul(g, b), point.slope), hn::Mul(g, point.value)};
  };
  map_in_two_steps(f, length, d_gate, d_linear, formula, gate, linear, dy);
}

template <class T>
HWY_NOINLINE void clamped_elements(const ClampedSwiglu form, const T* a, const T* b, T* y,
                                   int64_t length) {
  const Logistic f{form.alpha};
  const auto formula = [=](Floats u, Floats v) FOOTHILL_INLINE_LAMBDA {
    // Comparisons keep a NaN, which Min and Max may lose.
    const Floats most = hn::Set(d, form.limit);
    u = hn::IfThenElse(hn::Gt(u, most), most, u);
    v = hn::IfThenElse(hn::Lt(v, hn::Neg(most)), hn::Neg(most), v);
    v = hn::IfThenElse(hn::Gt(v, most), most, v);
    return TwoResults{hn::Mul(f.value(u, f.prepare(u)), hn::Add(v, hn::Set(d, form.bias))), u};
  };
  map_row(length, y, static_cast<T*>(nullptr), formula, a, b);
}

template <class T>
void clamped_pairs(const ClampedSwiglu& form, const T* pairs, T* y, int64_t length) {
  constexpr int64_t kBlock = 256;
  T a[kBlock];
  T b[kBlock];
  for (int64_t first = 0; first < length; first += kBlock) {
    const int64_t count = std::min(kBlock, length - first);
    for (int64_t i = 0; i < count; ++i) {
      a[i] = pairs[2 * (first + i)];
      b[i] = pairs[2 * (first + i) + 1];
    }
    clamped_elements(form, a, b, y + first, count);
  }
}

}  // namespace

// Results `column` to `column + length` of a row that has `half` of them.
void clamped_run(const ClampedSwiglu& form, Input row, int64_t half, int64_t column, Output y,
                 int64_t length) {
  with_element_type(row.precision, [&]<class T>(T) {
    const T* x = row.as<T>();
    if (form.halves == ClampedSwiglu::kInterleaved) {
      return clamped_pairs(form, x + 2 * column, y.as<T>(), length);
    }
    const int64_t gate = form.halves == ClampedSwiglu::kGateFirst ? 0 : half;
    clamped_elements(form, x + gate + column, x + (half - gate) + column, y.as<T>(), length);
  });
}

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
  share_work(threads, shape.rows * shape.length, kFusedGrain, [&](int64_t begin, int64_t end) {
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
HWY_EXPORT(clamped_run);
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

void clamped_swiglu(const ClampedSwiglu& form, RowShape shape, const Rows& x, Output y,
                    const Threads& threads) {
  for_each_run(shape, threads, [&](int64_t row, int64_t column, int64_t length) {
    HWY_DYNAMIC_DISPATCH(clamped_run)(form, x[row], shape.length, column,
                                      y + (row * shape.length + column), length);
  });
}

void clamped_swiglu(const ClampedSwiglu& form, const float* x, float* y, int64_t length) {
  HWY_DYNAMIC_DISPATCH(clamped_run)(form, {x}, length, 0, {y}, length);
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
