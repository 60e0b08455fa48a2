// What each family of chips can do. Code elsewhere asks for a capability, never for a chip.
// Which chips have a whole operator is in its table entry.
//
// Sources are files and manual pages of Ascend/pytorch and Ascend/op-plugin.
#pragma once

#include <string_view>

#include "chips/chip.h"
#include "chips/evidence.h"

namespace foothill::chips {

struct Capability {
  std::string_view what;  // Completes "this chip does not support ...".
  Families families;
  Basis basis;

  constexpr bool on(const Chip& chip) const { return (families & chip.family) != 0; }
};

// A manual page that names the A2 is taken to cover the A3, which has the same cores, and the 950,
// which most pages predate.
inline constexpr Families kFromA2 = kA2 | kA3 | k950;

// clang-format off

// The device.
inline constexpr Capability kBFloat16{"bfloat16 arithmetic", kA2 | k310B | kA3 | k950, {Evidence::kSource, "NpuVariables.cpp"}};
inline constexpr Capability kInfNan{"infinities and NaN", kA2 | kA3 | k950, {Evidence::kSource, "NpuVariables.cpp"}};
inline constexpr Capability kAclopKernels{"aclop kernels", kEveryFamily & ~k950, {Evidence::kSource, "NpuVariables.cpp"}};
inline constexpr Capability kJitByDefault{"jit_compile by default", k910A | k310P, {Evidence::kSource, "EnvVariables.cpp"}};
inline constexpr Capability kSaturationOnRequest{"saturation on request", kA2 | kA3, {Evidence::kSource, "NpuVariables.cpp"}};
inline constexpr Capability kExactGelu{"exact gelu by default", k950, {Evidence::kSource, "GeluOutKernelNpuOpApi.cpp"}};
inline constexpr Capability kTrueFloat32{"float32 products in float32", kA2 | k310B | kA3 | k950, {Evidence::kSource, "EnvVariables.cpp"}};
inline constexpr Capability kDocumentedDtypes{"documented dtypes", kA2 | kA3 | k950, {Evidence::kManual, "manual: native API pages"}};

// Storage formats.
inline constexpr Capability kInternalFormatsByDefault{"internal formats by default", k910A | k310P | k310B, {Evidence::kSource, "npu_sys_ctrl.cpp"}};
inline constexpr Capability kAclnnFormatCast{"the aclnn format cast, which customize_dtype needs", kA2 | kA3 | k950, {Evidence::kSource, "FormatCastKernelNpu.cpp"}};

// Norms and rotary embedding.
inline constexpr Capability kPromotedSiluStatistics{"npu_group_norm_silu statistics in the parameters' dtype", k950, {Evidence::kSource, "KernelNpuOutputDtype.cpp"}};
inline constexpr Capability kRotaryCasts{"r1 and r2 in another dtype than the input's", kFromA2, {Evidence::kSource, "RotaryMulKernelNpuOpApi.cpp"}};
inline constexpr Capability kGeneralRotary{"rotary embedding in every layout, mode and head size", k950, {Evidence::kSource, "_op_plugin_docs.py, RotaryMulKernelNpuOpApi.cpp"}};

// Mixture of experts.
inline constexpr Capability kInitRouting{"npu_moe_init_routing_v2", k310P | kFromA2, {Evidence::kManual, "manual: npu_moe_init_routing_v2"}};
inline constexpr Capability kFullExpertRouting{"routing with quantisation or padding", kFromA2, {Evidence::kManual, "manual: npu_moe_init_routing_v2"}};

// Quantisation.
inline constexpr Capability kNarrowFloats{"HiFloat8, float8 and float4 quantisation", k950, {Evidence::kSource, "QuantConv2DKernelNpuOpApi.cpp"}};
inline constexpr Capability kAclnnQuantConv{"the aclnn quantised convolution", k950, {Evidence::kSource, "QuantConv2DKernelNpuOpApi.cpp"}};

// clang-format on

}  // namespace foothill::chips
