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
inline constexpr Capability kExactConv3dWeights{"casting Conv3d weights without a trip through float16", kA2 | kA3, {Evidence::kSource, "_module.py"}};

// Norms and rotary embedding.
inline constexpr Capability kPromotedSiluStatistics{"npu_group_norm_silu statistics in the parameters' dtype", k950, {Evidence::kSource, "KernelNpuOutputDtype.cpp"}};
inline constexpr Capability kFloat32Gamma{"a float32 gamma with a half-precision input", kFromA2, {Evidence::kManual, "manual: npu_rms_norm"}};
inline constexpr Capability kShortNormRows{"a last dimension of less than 32 bytes", kEveryFamily & ~k310P, {Evidence::kManual, "manual: npu_rms_norm"}};
inline constexpr Capability kRotaryCasts{"r1 and r2 in another dtype than the input's", kFromA2, {Evidence::kSource, "RotaryMulKernelNpuOpApi.cpp"}};
inline constexpr Capability kGeneralRotary{"rotary embedding in every layout, mode and head size", k950, {Evidence::kSource, "_op_plugin_docs.py, RotaryMulKernelNpuOpApi.cpp"}};

// Attention.
inline constexpr Capability kAttentionShift{"pse_shift", kFromA2, {Evidence::kManual, "manual: npu_prompt_flash_attention, npu_incre_flash_attention"}};
inline constexpr Capability kSparsePrompts{"prompt attention with a sparse_mode, pre_tokens, or next_tokens other than 0 and 2147483647", kFromA2, {Evidence::kManual, "manual: npu_prompt_flash_attention"}};
inline constexpr Capability kGeneralPrompts{"prompt attention with lengths, grouped heads or quantisation", kFromA2, {Evidence::kManual, "manual: npu_prompt_flash_attention"}};
inline constexpr Capability kLargePrompts{"prompt attention on a batch above 128 or more than 65535 tokens", kFromA2, {Evidence::kManual, "manual: npu_prompt_flash_attention"}};
inline constexpr Capability kLargeDecoding{"decoding attention on a batch above 256 or more than 65536 keys", kFromA2, {Evidence::kManual, "manual: npu_incre_flash_attention"}};

// Mixture of experts.
inline constexpr Capability kInitRouting{"npu_moe_init_routing_v2", k310P | kFromA2, {Evidence::kManual, "manual: npu_moe_init_routing_v2"}};
inline constexpr Capability kFullExpertRouting{"routing with quantisation or padding", kFromA2, {Evidence::kManual, "manual: npu_moe_init_routing_v2"}};
inline constexpr Capability kGeneralGroupedMatmul{"a grouped matmul other than by one stacked float16 weight with N a multiple of 16", kFromA2, {Evidence::kManual, "manual: npu_grouped_matmul"}};

// Quantisation.
inline constexpr Capability kFullQuantisation{"quantisation beyond static int8", kA2 | kA3 | k950, {Evidence::kManual, "manual: npu_quantize, npu_dynamic_quant, npu_quant_matmul"}};
inline constexpr Capability kDynamicQuantModes{"a quant_mode other than pertoken", k950, {Evidence::kSource, "_meta_registrations.py"}};
inline constexpr Capability kNarrowFloats{"HiFloat8, float8 and float4 quantisation", k950, {Evidence::kSource, "QuantConv2DKernelNpuOpApi.cpp"}};
inline constexpr Capability kNarrowCasts{"casts of HiFloat8, float8, float4 and int4", k950, {Evidence::kSource, "test_dtype_cast.py"}};
inline constexpr Capability kAclnnQuantConv{"the aclnn quantised convolution", k950, {Evidence::kSource, "QuantConv2DKernelNpuOpApi.cpp"}};
inline constexpr Capability kQuantConvOutputTypes{"an output_dtype other than torch.float16", k950, {Evidence::kSource, "QuantConv2DKernelNpu.cpp"}};
inline constexpr Capability kQuantConvOneColumn{"a quantised convolution whose output is 1 wide", kA2 | kA3 | k950, {Evidence::kManual, "manual: QuantConv2d"}};

// clang-format on

}  // namespace foothill::chips
