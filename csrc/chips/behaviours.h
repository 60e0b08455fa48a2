// Capabilities that only the rules in front of operators ask for. Sources are as in capabilities.h.
#pragma once

#include "chips/capabilities.h"

namespace foothill::chips {

// clang-format off
inline constexpr Capability kSaturationOnRequest{"saturation on request", kA2 | kA3, "NpuVariables.cpp"};
inline constexpr Capability kExactGelu{"exact gelu by default", k950, "GeluOutKernelNpuOpApi.cpp"};
inline constexpr Capability kTrueFloat32{"float32 products in float32", kA2 | k310B | kA3 | k950, "EnvVariables.cpp"};
inline constexpr Capability kDocumentedDtypes{"documented dtypes", kA2 | kA3 | k950, "manual: native API pages"};
// clang-format on

}  // namespace foothill::chips
