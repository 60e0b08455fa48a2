// NR, the width of a micro-tile and of a packed panel of B, for each instruction set.
#if defined(FOOTHILL_KERNELS_GEMM_MICROKERNEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_GEMM_MICROKERNEL_INL_H_
#undef FOOTHILL_KERNELS_GEMM_MICROKERNEL_INL_H_
#else
#define FOOTHILL_KERNELS_GEMM_MICROKERNEL_INL_H_
#endif

#include "kernels/common/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// MR = 6 rows of accumulators, a row of B and a broadcast of A fill 29 of 32 registers, or 15
// of 16.
inline constexpr bool kHas32Registers =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3);
inline constexpr int kNRVectors = kHas32Registers ? 4 : 2;
inline constexpr int64_t kNR = kNRVectors * kLanes;

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
