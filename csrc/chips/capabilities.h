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
inline constexpr Capability kSaturationOnRequest{"saturation on request", kA2 | kA3, "NpuVariables.cpp"};
inline constexpr Capability kExactGelu{"exact gelu by default", k950, "GeluOutKernelNpuOpApi.cpp"};
inline constexpr Capability kTrueFloat32{"float32 products in float32", kA2 | k310B | kA3 | k950, "EnvVariables.cpp"};
inline constexpr Capability kDocumentedDtypes{"documented dtypes", kA2 | kA3 | k950, "manual: native API pages"};

// Storage formats.
inline constexpr Capability kInternalFormatsByDefault{"internal formats by default", k910A | k310P | k310B, "npu_sys_ctrl.cpp"};
inline constexpr Capability kAclnnFormatCast{"the aclnn format cast, which customize_dtype needs", kA2 | kA3 | k950, "FormatCastKernelNpu.cpp"};
inline constexpr Capability kExactConv3dWeights{"casting Conv3d weights without a trip through float16", kA2 | kA3, "_module.py"};

// Normalisation.
inline constexpr Capability kGroupNormSwish{"npu_group_norm_swish", kA2 | kA3, "manual: npu_group_norm_swish"};
inline constexpr Capability kGroupNormSilu{"npu_group_norm_silu", k310P | kA2 | k950, "manual and tests: npu_group_norm_silu"};
inline constexpr Capability kPromotedSiluStatistics{"npu_group_norm_silu statistics in the parameters' dtype", k950, "KernelNpuOutputDtype.cpp"};

// Quantisation.
inline constexpr Capability kQuantisation{"the quantised operators", k310P | kA2 | kA3 | k950, "manual: QuantConv2d, npu_quantize, npu_quant_matmul"};
inline constexpr Capability kFullQuantisation{"quantisation beyond static int8", kA2 | kA3 | k950, "manual: npu_quantize, npu_dynamic_quant, npu_quant_matmul"};
inline constexpr Capability kDynamicQuantModes{"a quant_mode other than pertoken", k950, "_meta_registrations.py"};
inline constexpr Capability kNarrowFloats{"HiFloat8, float8 and float4 quantisation", k950, "QuantConv2DKernelNpuOpApi.cpp"};
inline constexpr Capability kNarrowCasts{"casts of HiFloat8, float8, float4 and int4", k950, "test_dtype_cast.py"};
inline constexpr Capability kAclnnQuantConv{"the aclnn quantised convolution", k950, "QuantConv2DKernelNpuOpApi.cpp"};
inline constexpr Capability kQuantConvOutputTypes{"an output_dtype other than torch.float16", k950, "QuantConv2DKernelNpu.cpp"};
inline constexpr Capability kQuantConvOneColumn{"a quantised convolution whose output is 1 wide", kA2 | kA3 | k950, "manual: QuantConv2d"};

// Collectives. The pages predate the 950, whose support is assumed.
inline constexpr Capability kMatmulAllReduce{"npu_mm_all_reduce_base", kA2 | k950, "manual: npu_mm_all_reduce_base"};
inline constexpr Capability kShardedMatmul{"matmul fused with all-gather or reduce-scatter", kA2 | kA3 | k950, "manual: npu_all_gather_base_mm, npu_mm_reduce_scatter_base"};
inline constexpr Capability kWideShardedMatmul{"such a matmul on 16 or 32 ranks", kA3 | k950, "manual: npu_all_gather_base_mm, npu_mm_reduce_scatter_base"};

// clang-format on

}  // namespace foothill::chips
