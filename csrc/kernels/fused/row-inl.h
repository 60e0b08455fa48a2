// The loop over one row, for every instruction set.
#if defined(FOOTHILL_KERNELS_FUSED_ROW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_FUSED_ROW_INL_H_
#undef FOOTHILL_KERNELS_FUSED_ROW_INL_H_
#else
#define FOOTHILL_KERNELS_FUSED_ROW_INL_H_
#endif

#include "kernels/simd-inl.h"

// Marks a lambda that is the body of a SIMD loop.
#undef FOOTHILL_STEP
#define FOOTHILL_STEP HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// Calls step(i) for each whole vector and step(i, count) for the rest, as load and store take them.
template <class Step>
HWY_INLINE void for_each_vector(int64_t length, const Step step) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) step(i);
  if (i < length) step(i, length - i);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
