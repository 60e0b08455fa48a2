// The loop templates of elementwise kernels: widen to float32, compute, and round once, over one
// row.
#if defined(FOOTHILL_KERNELS_FUSED_ROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_FUSED_ROW_INL_H_
#undef FOOTHILL_KERNELS_FUSED_ROW_INL_H_
#else
#define FOOTHILL_KERNELS_FUSED_ROW_INL_H_
#endif

#include <type_traits>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// Calls step(i) for each whole vector and step(i, count) for the rest, as load and store take them.
template <class Step>
HWY_INLINE void for_each_vector(int64_t length, const Step step, int64_t i = 0) {
  for (; i + kLanes <= length; i += kLanes) step(i);
  if (i < length) step(i, length - i);
}

// What a formula gives for one place in a row. The second may be unused.
struct TwoResults {
  Floats first;
  Floats second;
};

// Stores formula(from[i]...) at place i of `first` and, unless it is null, of `second`. They may be
// among the inputs. The formula must treat all lanes alike, since their order varies.
template <class T, class Formula, class... From>
HWY_INLINE void map_row(int64_t length, T* first, std::type_identity_t<T*> second,
                        const Formula formula, const From*... from) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, BFloat16>) {
    for (; done + 2 * kLanes <= length; done += 2 * kLanes) {
      const TwoResults even = formula(BFloat16Pairs(from + done).even()...);
      const TwoResults odd = formula(BFloat16Pairs(from + done).odd()...);
      BFloat16Pairs::store(even.first, odd.first, first + done);
      if (second != nullptr) BFloat16Pairs::store(even.second, odd.second, second + done);
    }
  }
#endif
  const auto step = [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    const FloatTag d;
    const auto at = [=](const T* row) FOOTHILL_INLINE_LAMBDA { return load(d, row + i, count...); };
    const TwoResults results = formula(at(from)...);
    store(results.first, d, first + i, count...);
    if (second != nullptr) store(results.second, d, second + i, count...);
  };
  for_each_vector(length, step, done);
}

// Calls visit(values) with the vectors of a row, in the order in which map_row's formula gets them.
template <class T, class Visit>
HWY_INLINE void read_row(int64_t length, const T* from, const Visit visit) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, BFloat16>) {
    for (; done + 2 * kLanes <= length; done += 2 * kLanes) {
      visit(BFloat16Pairs(from + done).even());
      visit(BFloat16Pairs(from + done).odd());
    }
  }
#endif
  const auto step = [=](int64_t i, auto... count)
                        FOOTHILL_INLINE_LAMBDA { visit(load(FloatTag(), from + i, count...)); };
  for_each_vector(length, step, done);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
