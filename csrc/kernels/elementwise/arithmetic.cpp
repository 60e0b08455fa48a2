#include "kernels/elementwise/arithmetic.h"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

// The steps, and which of them are fused, are those of PyTorch's CPU kernels.
template <Formula kFormula>
HWY_INLINE Floats apply(Floats a, Floats b, Floats c, Floats s) {
  using enum Formula;
  const FloatTag d;
  if constexpr (kFormula == kAddNumber) return hn::Add(a, s);
  if constexpr (kFormula == kMultiplyNumber) return hn::Mul(a, s);
  if constexpr (kFormula == kDivideNumber) return hn::Div(a, s);
  if constexpr (kFormula == kSquare) return hn::Mul(a, a);
  if constexpr (kFormula == kCube) return hn::Mul(hn::Mul(a, a), a);
  if constexpr (kFormula == kSqrt) return hn::Sqrt(a);
  if constexpr (kFormula == kRsqrt) return hn::Div(hn::Set(d, 1), hn::Sqrt(a));
  if constexpr (kFormula == kNegate) return hn::Neg(a);
  if constexpr (kFormula == kAdd) return hn::MulAdd(s, b, a);
  if constexpr (kFormula == kMultiply) return hn::Mul(a, b);
  if constexpr (kFormula == kDivide) return hn::Div(a, b);
  if constexpr (kFormula == kAddProduct) return hn::MulAdd(hn::Mul(s, b), c, a);
  if constexpr (kFormula == kAddQuotient) return hn::Add(a, hn::Div(hn::Mul(s, b), c));
  const auto near_a = hn::Lt(hn::Abs(s), hn::Set(d, 0.5F));
  return hn::MulAdd(hn::IfThenElse(near_a, s, hn::Sub(s, hn::Set(d, 1))), hn::Sub(b, a),
                    hn::IfThenElse(near_a, a, b));
}

constexpr int inputs_of(Formula formula) {
  return formula < Formula::kAdd ? 1 : formula < Formula::kAddProduct ? 2 : 3;
}

// One input's row. One that repeats an element is read from copies of it, with every index masked
// to 0, so that one loop serves both kinds.
template <class T>
struct InputRow {
  const T* data;
  int64_t mask;

  HWY_INLINE const T* at(int64_t i) const { return data + (i & mask); }
};

template <class T, Formula kFormula>
void evaluate_row(const InputRow<T>* inputs, float number, T* result, int64_t length) {
  const FloatTag d;
  const Floats s = hn::Set(d, number);
  // The compiler drops the loads that a formula does not use.
  const InputRow<T> a = inputs[0];
  const InputRow<T> b = inputs[inputs_of(kFormula) > 1 ? 1 : 0];
  const InputRow<T> c = inputs[inputs_of(kFormula) - 1];
  const auto step = [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    store(apply<kFormula>(load(d, a.at(i), count...), load(d, b.at(i), count...),
                          load(d, c.at(i), count...), s),
          d, result + i, count...);
  };
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, BFloat16>) {
    for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
      const BFloat16Pairs x(a.at(i));
      const BFloat16Pairs y(b.at(i));
      const BFloat16Pairs z(c.at(i));
      BFloat16Pairs::store(apply<kFormula>(x.even(), y.even(), z.even(), s),
                           apply<kFormula>(x.odd(), y.odd(), z.odd(), s), result + i);
    }
  }
#endif
  for (; i + kLanes <= length; i += kLanes) step(i);
  if (i < length) step(i, length - i);
}

template <class T, size_t... kFormulas>
constexpr auto row_kernels(std::index_sequence<kFormulas...> /*all*/) {
  return std::array{&evaluate_row<T, static_cast<Formula>(kFormulas)>...};
}

template <class T>
void evaluate_rows(const Expression& expression, const Loop& loop, T* result,
                   const Threads& threads) {
  constexpr size_t kFormulas = static_cast<size_t>(Formula::kAddQuotient) + 1;
  static constexpr auto kKernels = row_kernels<T>(std::make_index_sequence<kFormulas>());
  const auto kernel = kKernels[static_cast<size_t>(expression.formula)];
  const int count = inputs_of(expression.formula);
  // BFloat16Pairs would round some NaNs to zero, but not this one.
  const float number =
      std::isnan(expression.number) ? std::numeric_limits<float>::quiet_NaN() : expression.number;
  loop.for_each_row(threads, [&](const Loop::Offsets& offsets, int64_t length) HWY_ATTR {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, float>;
    const hn::ScalableTag<Bits> bits;
    HWY_ALIGN Bits copies[3][hn::MaxLanes(bits)];
    InputRow<T> inputs[3];
    for (int i = 0; i < count; ++i) {
      inputs[i] = {static_cast<const T*>(expression.inputs[i]) + offsets[i + 1], -1};
      if (loop.steps()[i + 1] != 0) continue;
      hn::Store(hn::Set(bits, std::bit_cast<Bits>(*inputs[i].data)), bits, copies[i]);
      inputs[i] = {reinterpret_cast<const T*>(copies[i]), 0};
    }
    kernel(inputs, number, result + offsets[0], length);
  });
}

}  // namespace

void evaluate_loop(const Expression& expression, const Loop& loop, Output result,
                   const Threads& threads) {
  with_element_type(result.precision,
                    [&]<class T>(T) { evaluate_rows(expression, loop, result.as<T>(), threads); });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(evaluate_loop);

void evaluate(const Expression& expression, const Loop& loop, Output result,
              const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(evaluate_loop)(expression, loop, result, threads);
}

}  // namespace foothill::kernels
#endif
