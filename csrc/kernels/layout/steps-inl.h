// The unit in which the fractal formats move.
#if defined(FOOTHILL_KERNELS_BLOCKING_STEPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_STEPS_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_STEPS_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_STEPS_INL_H_
#endif

#include "kernels/layout/squares-inl.h"
#include "kernels/layout/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// A step is one block of channels, for as many samples as it takes to fill a vector.
template <class T>
inline constexpr int64_t kSamplesInStep = std::max<int64_t>(kWidth<T> / kBlock, 1);
template <class T>
inline constexpr int64_t kStepElements = kSamplesInStep<T> * kBlock;  // Of each position.

// Where the blocks of a step's vector lie on the plain side.
template <class T>
BlockOffsets block_offsets(int64_t sample_stride, int64_t row) {
  const auto offset_of = [=](int64_t block) {
    return block * kSide<T> / kBlock * sample_stride + block * kSide<T> % kBlock * row;
  };
  return {offset_of(1), offset_of(2)};
}

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
