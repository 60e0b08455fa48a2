#include "kernels/elementwise/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats apply(Operation operation, Floats a, Floats b) {
  if (operation == Operation::kAdd) return hn::Add(a, b);
  if (operation == Operation::kMultiply) return hn::Mul(a, b);
  return operation == Operation::kSubtract ? hn::Sub(a, b) : hn::Div(a, b);
}

template <class T>
void combine_elements(Operation operation, const T* left, const T* right, float number, T* result,
                      int64_t count) {
  const FloatTag d;
  const auto step = [=](int64_t i, auto... lanes) __attribute__((always_inline)) HWY_ATTR {
    const Floats b = right != nullptr ? load(d, right + i, lanes...) : hn::Set(d, number);
    store(apply(operation, load(d, left + i, lanes...), b), d, result + i, lanes...);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step(i);
  if (i < count) step(i, count - i);
}

}  // namespace

void combine_run(Operation operation, Input left, RightOperand right, Output result,
                 int64_t count) {
  with_element_type(left.precision, [&]<class T>(T) {
    combine_elements(operation, left.as<T>(), right.elements.as<T>(), right.number, result.as<T>(),
                     count);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(combine_run);

void combine(Operation operation, Input left, RightOperand right, Output result, int64_t count,
             const Threads& threads) {
  // Shares start on cache lines.
  constexpr int64_t kUnit = 32;
  constexpr int64_t kGrain = kSharedElements / 2 / kUnit;
  if (count < kSharedElements)
    return HWY_DYNAMIC_DISPATCH(combine_run)(operation, left, right, result, count);
  threads.split(divide_up(count, kUnit), kGrain, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kUnit;
    const RightOperand part{right.elements ? right.elements + first : Input(), right.number};
    HWY_DYNAMIC_DISPATCH(combine_run)(operation, left + first, part, result + first,
                                      std::min(end * kUnit, count) - first);
  });
}

}  // namespace foothill::kernels
#endif
