// The layouts and result sizes of the attention operators for inference.
#pragma once

#include <optional>
#include <string_view>

#include "chips/rules/quantised_attention.h"
#include "ops/framework/attention/layout.h"
#include "ops/framework/encoding.h"
#include "ops/npu/attention/operators.h"

namespace foothill::ops::attention {

enum class Family {
  kPrompt,    // npu_prompt_flash_attention
  kDecoding,  // npu_incre_flash_attention
  kFused,     // npu_fused_infer_attention_score and its v2, which do the work of both.
};

// Floats, or codes. int32 holds int4, and the second version can label bytes as what PyTorch lacks.
Encoding encoding_of_cache(const Call& call, const Argument& tensor, std::string_view label_name,
                           std::optional<int64_t> label);

// Needs only the arguments that the `_infer_output` helpers have too. Sizes may be symbolic.
struct InferenceShape {
  InferenceShape(const Call& call, const args::Inference& a);

  // Of key, value or key_rope. Its features count values, of which an element may hold several.
  Extent cache_extent(const Call& call, const Argument& tensor, int64_t heads,
                      const Encoding& encoding) const;
  c10::SymDimVector output_sizes() const;
  Layout log_layout() const { return Layout(input.packed() ? "TND" : "BNSD"); }
  c10::SymDimVector log_sizes() const;
  bool is_decoding(Family family) const {
    return family != Family::kPrompt && !input.packed() && q.rows == 1;
  }
  bool takes_mask_of_two_dims() const {
    return !has_rope && (name == "BNSD_BSND" || (name == input.name() && name != "NTD"));
  }

  const std::string_view name;
  const Layout input;
  const Layout output;
  const bool paged;
  const bool fractal;  // The cache is [blocks, N, D / width, block_size, width].
  const bool has_rope;
  const bool has_log_sum_exp;
  const Layout cache;  // If paged, its batch is the blocks.
  const Encoding query;
  const Encoding value;
  const Encoding result;
  const at::ScalarType dtype = result.storage;
  Extent q;
  Extent v;
};

}  // namespace foothill::ops::attention
