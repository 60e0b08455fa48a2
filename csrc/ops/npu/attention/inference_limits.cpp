#include "ops/npu/attention/inference_limits.h"

#include <algorithm>
#include <bit>

#include "ops/framework/attention/sequences.h"
#include "ops/framework/attention/sparsity.h"

namespace foothill::ops::attention {
namespace {

class InferenceLimits {
 public:
  InferenceLimits(const Call& call, Family family, const args::Inference& a,
                  const InferenceShape& shape, const kernels::Attention& attention)
      : call_(call), family_(family), a_(a), shape_(shape), attention_(attention) {}

  void check() const {
    check_heads();
    check_lengths();
    if (shape_.paged) check_pages();
    if (a_.quant_scale2.defined()) check_output_scale();
    if (family_ != Family::kFused) return check_flash();
    check_layout();
    check_options();
    if (shape_.input.packed()) check_packed();
    if (shape_.has_rope) check_rope();
    for (const Argument* cache : {&a_.key, &a_.value, &a_.key_rope}) check_strides(*cache);
  }

 private:
  // Multi-head latent attention, as DeepSeek has it.
  bool is_latent() const { return shape_.has_rope && attention_.features == 512; }
  int64_t batch() const { return std::ssize(attention_.sequences); }
  int64_t keys() const {
    return shape_.paged ? longest(attention_.sequences).keys : concrete(shape_.v.rows);
  }
  int64_t tokens() const { return std::max(concrete(shape_.q.rows), keys()); }

  void check_heads() const {
    const chips::Rule& rule = rules::kInferenceAttentionHeads;
    refuse_above(call_, rule, attention_.heads, 256, "query heads");
    refuse_above(call_, rule, std::max(attention_.features, attention_.value_features), 512,
                 "features");
    if (is_latent()) return;
    refuse_above(call_, rule, attention_.heads / attention_.key_heads, 64, "for each key head");
  }

  void check_lengths() const {
    const bool decoding = shape_.is_decoding(family_);
    const bool is_aligned = decoding || attention_.features % 16 == 0;
    const int64_t most = shape_.input.packed() ? 4096 : is_aligned ? 65536 : 128;
    refuse_above(call_, rules::kInferenceAttentionBatch, batch(), most, "sequences");
    refuse_above(call_, rules::kInferenceAttentionTokens, tokens(), decoding ? 1 << 18 : 20 << 20,
                 "tokens");
  }

  void check_pages() const {
    const bool fits =
        shape_.cache.joins_heads()
            ? attention_.key_heads * attention_.features <= 65536
            : shape_.fractal || shape_.input.name() == "BNSD" || shape_.input.packed();
    call_.refuse_unless(fits, rules::kInferenceAttentionCacheLayout, a_.key.sizes(), " in layout ",
                        shape_.name);
    call_.refuse_unless(!shape_.fractal || is_latent() || shape_.value == kInt8,
                        rules::kInferenceAttentionFractalCache, a_.key.sizes());
    const int64_t size = attention_.pages.size;
    const bool is_flexible = shape_.input.packed() || is_latent();
    const int64_t unit = !is_flexible && !shape_.is_decoding(family_) ? 128
                         : a_.key.scalar_type() == at::kChar          ? 32
                                                                      : 16;
    call_.refuse_unless(size % unit == 0, rules::kInferenceAttentionBlockMultiple, size);
    call_.refuse_unless(family_ != Family::kFused || size <= (is_flexible ? 1024 : 512),
                        rules::kFusedAttentionBlockSize, size);
  }

  void check_output_scale() const {
    const Argument& scale = a_.quant_scale2;
    const Argument& offset = a_.quant_offset2;
    const auto refuse = [&](const Argument& tensor) {
      call_.refuse(rules::kInferenceAttentionOutputScale, tensor.name, " in ",
                   dtype_name(tensor.scalar_type()), " of shape ", tensor.sizes());
    };
    if (scale.scalar_type() != at::kFloat && a_.query.scalar_type() != at::kBFloat16) refuse(scale);
    if (offset.defined() &&
        (offset.scalar_type() != scale.scalar_type() || offset.sizes() != scale.sizes()))
      refuse(offset);
  }

  void check_flash() const {
    call_.refuse_unless(attention_.value_features == attention_.features,
                        rules::kFlashAttentionValueSize, attention_.value_features, " and ",
                        attention_.features);
    const bool is_prompt = family_ == Family::kPrompt;
    refuse_above(call_, rules::kFlashAttentionEarlySizes, batch(), is_prompt ? 128 : 256,
                 "sequences");
    refuse_above(call_, rules::kFlashAttentionEarlySizes, tokens(), is_prompt ? 65535 : 65536,
                 "tokens");
    if (!is_prompt) return;
    call_.refuse_unless(a_.actual_seq_lengths.empty() && a_.actual_seq_lengths_kv.empty(),
                        rules::kPromptAttentionEarlyLengths, "lengths");
    call_.refuse_unless(attention_.heads == attention_.key_heads,
                        rules::kPromptAttentionEarlyLengths, attention_.heads, " query heads on ",
                        attention_.key_heads);
    if (!shape_.name.starts_with("BS")) return;
    refuse_above(call_, rules::kPromptAttentionWidth, attention_.heads * attention_.features, 65534,
                 "features");
  }

  void check_layout() const {
    const std::string_view name = shape_.name;
    call_.refuse_unless(name != "BNSD_BSND" || shape_.q.rows != 1,
                        rules::kFusedAttentionOneQueryLayout, a_.query.sizes());
    const bool unlisted =
        is_latent() ? name.starts_with("NTD") || name.ends_with("_BNSD") || name == "BNSD_BSND"
        : shape_.has_rope ? name.ends_with("_NBSD") || name == "TND_NTD"
                          : name.ends_with("_BNSD");
    call_.refuse_unless(!unlisted && name != "NSD", rules::kFusedAttentionUnlistedLayout, name);
    call_.refuse_unless(shape_.input.packed() || attention_.features % 16 == 0,
                        rules::kFusedAttentionUnalignedHeadSize, attention_.features);
  }

  void check_options() const {
    const bool packed = shape_.input.packed();
    call_.refuse_unless(!a_.pse_shift.defined() || (!packed && !shape_.has_rope),
                        rules::kFusedAttentionShiftUse);
    const bool quantises = shape_.result.code || shape_.value.code;
    call_.refuse_unless(
        !a_.learnable_sink.defined() || (packed && attention_.value_features <= 128 && !quantises),
        rules::kFusedAttentionSinkUse, "layout ", shape_.name, " and a head size of ",
        attention_.value_features);
    call_.refuse_unless(
        a_.key_antiquant_scale.defined() == a_.value_antiquant_scale.defined() &&
            a_.key_antiquant_offset.defined() == a_.value_antiquant_offset.defined(),
        rules::kFusedAttentionPairedScales);
  }

  void check_packed() const {
    const c10::SymInt& end = a_.actual_seq_lengths.back();
    call_.refuse_unless(end == shape_.q.rows, rules::kFusedAttentionSpareQueries, end, " in ",
                        a_.actual_seq_lengths.name, " for ", shape_.q.rows, " tokens");
    const int64_t key = attention_.features;
    const int64_t value = attention_.value_features;
    const bool listed =
        key == value ? key == 64 || key == 128 || key == 192 : key == 192 && value == 128;
    if (listed || shape_.has_rope) return;
    const bool is_in_use = key == 256 || (key < 256 && (shape_.paged || a_.atten_mask.defined()));
    call_.refuse(is_in_use ? rules::kFusedAttentionPackedHeadSizeLifted
                           : rules::kFusedAttentionPackedHeadSize,
                 key, " and ", value);
  }

  void check_rope() const {
    call_.refuse_unless(
        attention_.rope_features == 64 && (attention_.features == 128 || is_latent()),
        rules::kFusedAttentionRopeSizes, attention_.rope_features, " and ", attention_.features);
    if (!is_latent()) return;
    const int64_t mode = a_.sparse_mode;
    call_.refuse_unless(attention_.key_heads == 1 && attention_.heads <= 128 &&
                            mode != kMaskAlone && mode != kCausalFromTop,
                        rules::kFusedAttentionLatent, attention_.key_heads, ", ", attention_.heads,
                        " and ", mode);
    call_.refuse_unless(std::has_single_bit<uint64_t>(attention_.heads),
                        rules::kFusedAttentionLatentHeads, attention_.heads);
  }

  void check_strides(const Argument& cache) const {
    if (!cache.defined() || cache.is_contiguous()) return;
    const bool as_reported = shape_.has_rope && shape_.input.packed() && !shape_.paged;
    call_.refuse(
        as_reported ? rules::kFusedAttentionStridedKeys : rules::kFusedAttentionOtherStridedKeys,
        cache.name, " with strides ", cache.strides());
  }

  const Call& call_;
  Family family_;
  const args::Inference& a_;
  const InferenceShape& shape_;
  const kernels::Attention& attention_;
};

}  // namespace

void check_inference_limits(const Call& call, Family family, const args::Inference& a,
                            const InferenceShape& shape, const kernels::Attention& attention) {
  InferenceLimits(call, family, a, shape, attention).check();
}

}  // namespace foothill::ops::attention
