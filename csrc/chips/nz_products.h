// Which chips multiply by a matrix in FRACTAL_NZ without leaving the aclnn kernels. For a batch of
// matrices, see multiplies_nz_weights() in formats.h.
// Sources: Ascend/op-plugin, op_api_common.h and AddmmKernelNpuOpApi.cpp.
#pragma once

#include "chips/capabilities.h"

namespace foothill::chips {

constexpr bool mm_takes_nz(Family family, bool has_float32_operand) {
  return (family & (has_float32_operand ? Families{k950} : k310P | kFromA2)) != 0;
}

constexpr bool addmm_takes_nz(Family family) {
  return (family & kFromA2) != 0;
}

}  // namespace foothill::chips
