// Which chips have the fused operators of language and diffusion models.
//
// A manual page that names the A2 is taken to cover the A3, which has the same cores, and the 950,
// which most pages predate.
#pragma once

#include "chips/capabilities.h"

namespace foothill::chips {

inline constexpr Families kFromA2 = kA2 | kA3 | k950;

// clang-format off

// Norms, rotary embedding, activations and losses.
inline constexpr Capability kFloat32Gamma{"a float32 gamma with a half-precision input", kFromA2, "manual: npu_rms_norm"};
inline constexpr Capability kShortNormRows{"a last dimension of less than 32 bytes", kEveryFamily & ~k310P, "manual: npu_rms_norm"};
inline constexpr Capability kRotaryCasts{"r1 and r2 in another dtype than the input's", kFromA2, "RotaryMulKernelNpuOpApi.cpp"};
inline constexpr Capability kGeneralRotary{"rotary embedding in every layout, mode and head size", k950, "_op_plugin_docs.py, RotaryMulKernelNpuOpApi.cpp"};

// Attention.
inline constexpr Capability kFusionAttention{"npu_fusion_attention", kFromA2, "manual: npu_fusion_attention"};
inline constexpr Capability kFlashAttention{"npu_prompt_flash_attention and npu_incre_flash_attention", k310P | kFromA2, "manual: npu_prompt_flash_attention, npu_incre_flash_attention"};
inline constexpr Capability kFusedInferAttention{"npu_fused_infer_attention_score", kFromA2, "manual: npu_fused_infer_attention_score"};
inline constexpr Capability kAttentionShift{"pse_shift", kFromA2, "manual: npu_prompt_flash_attention, npu_incre_flash_attention"};
inline constexpr Capability kSparsePrompts{"prompt attention with a sparse_mode, pre_tokens, or next_tokens other than 0 and 2147483647", kFromA2, "manual: npu_prompt_flash_attention"};
inline constexpr Capability kGeneralPrompts{"prompt attention with lengths, grouped heads or quantisation", kFromA2, "manual: npu_prompt_flash_attention"};
inline constexpr Capability kLargePrompts{"prompt attention on a batch above 128 or more than 65535 tokens", kFromA2, "manual: npu_prompt_flash_attention"};
inline constexpr Capability kLargeDecoding{"decoding attention on a batch above 256 or more than 65536 keys", kFromA2, "manual: npu_incre_flash_attention"};

// Mixture of experts.
inline constexpr Capability kExpertRouting{"the token routing operators", kFromA2, "manual: npu_moe_token_permute, npu_moe_gating_top_k_softmax"};
inline constexpr Capability kInitRouting{"npu_moe_init_routing_v2", k310P | kFromA2, "manual: npu_moe_init_routing_v2"};
inline constexpr Capability kFullExpertRouting{"routing with quantisation or padding", kFromA2, "manual: npu_moe_init_routing_v2"};
inline constexpr Capability kGroupedMatmul{"npu_grouped_matmul", k310P | kFromA2, "manual: npu_grouped_matmul"};
inline constexpr Capability kGeneralGroupedMatmul{"a grouped matmul other than by one stacked float16 weight with N a multiple of 16", kFromA2, "manual: npu_grouped_matmul"};

// Others.
inline constexpr Capability kScatterNd{"npu_scatter_nd_update", kEveryFamily & ~k310B, "manual: npu_scatter_nd_update_"};
inline constexpr Capability kScatterNdTypes{"scattering bfloat16, int64 or int8", kFromA2, "manual: npu_scatter_nd_update_"};

// clang-format on

}  // namespace foothill::chips
