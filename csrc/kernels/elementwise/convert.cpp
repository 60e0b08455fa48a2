#include "kernels/elementwise/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

template <class From, class To>
void convert_elements(const From* from, To* to, int64_t count) {
  const FloatTag d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(d, from + i), d, to + i);
  if (i < count) store(load(d, from + i, count - i), d, to + i, count - i);
}

void convert_run(Input from, Output to, int64_t count) {
  with_element_type(from.precision, [&]<class From>(From) {
    with_element_type(to.precision,
                      [&]<class To>(To) { convert_elements(from.as<From>(), to.as<To>(), count); });
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(convert_run);

void convert(Input from, Output to, int64_t count, const Threads& threads) {
  constexpr int64_t kGrain = 1 << 15;
  threads.split(count, kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(convert_run)(from + begin, to + begin, end - begin);
  });
}

}  // namespace foothill::kernels
#endif
