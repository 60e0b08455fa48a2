// What each family of chips can do. Code elsewhere asks for a capability, never for a chip.
//
// Sources are files and manual pages of Ascend/pytorch and Ascend/op-plugin.
#pragma once

#include <string_view>

#include "chips/chip.h"

namespace foothill::chips {

struct Capability {
  std::string_view what;  // Completes "this chip does not support ...".
  Families families;
  std::string_view source;

  constexpr bool on(const Chip& chip) const { return (families & chip.family) != 0; }
};

// clang-format off

// The device.
inline constexpr Capability kBFloat16{"bfloat16 arithmetic", kA2 | k310B | kA3 | k950, "NpuVariables.cpp"};
inline constexpr Capability kInfNan{"infinities and NaN", kA2 | kA3 | k950, "NpuVariables.cpp"};
inline constexpr Capability kAclopKernels{"aclop kernels", kEveryFamily & ~k950, "NpuVariables.cpp"};
inline constexpr Capability kJitByDefault{"jit_compile by default", k910A | k310P, "EnvVariables.cpp"};

// Storage formats.
inline constexpr Capability kInternalFormatsByDefault{"internal formats by default", k910A | k310P | k310B, "npu_sys_ctrl.cpp"};

// Normalisation.
inline constexpr Capability kGroupNormSwish{"npu_group_norm_swish", kA2 | kA3, "manual: npu_group_norm_swish"};
inline constexpr Capability kGroupNormSilu{"npu_group_norm_silu", k310P | kA2 | k950, "manual and tests: npu_group_norm_silu"};
inline constexpr Capability kPromotedSiluStatistics{"npu_group_norm_silu statistics in the parameters' dtype", k950, "KernelNpuOutputDtype.cpp"};

// Matmul.

// Quantisation.

// Attention.

// Fused operators.

// Collectives.

// clang-format on

}  // namespace foothill::chips
