#include "ops/npu/attention/inference_limits.h"

#include <algorithm>
#include <bit>

#include "ops/npu/attention/sequences.h"
#include "ops/npu/attention/sparsity.h"

namespace foothill::ops::attention {
namespace {

class InferenceLimits {
 public:
  InferenceLimits(const Call& call, Family family, const args::Inference& a,
                  const InferenceShape& shape, const kernels::Attention& attention)
      : call_(call), family_(family), a_(a), shape_(shape), attention_(attention) {}

  void check() const {
    refuse_above(call_, "the number of query heads", attention_.heads, 256);
    refuse_above(call_, "the head size", std::max(attention_.features, attention_.value_features),
                 512);
    if (!is_latent())
      refuse_above(call_, "the number of query heads for each key head",
                   attention_.heads / attention_.key_heads, 64);
    shape_.is_decoding(family_) ? check_decoding() : check_prompt();
    if (shape_.paged) check_pages();
    if (shape_.has_rope) check_rope();
    if (family_ == Family::kFused) return check_fused();
    call_.refuse_unless(attention_.value_features == attention_.features, kOpsParam,
                        "value must have the head size of key, ", attention_.features, ", but got ",
                        attention_.value_features);
    if (family_ == Family::kPrompt) check_prompt_on_chip();
  }

 private:
  // Multi-head latent attention, as DeepSeek has it.
  bool is_latent() const { return shape_.has_rope && attention_.features == 512; }
  int64_t batch() const { return std::ssize(attention_.sequences); }
  int64_t keys() const {
    return shape_.paged ? longest(attention_.sequences).keys : concrete(shape_.v.rows);
  }

  void check_decoding() const {
    refuse_above(call_, "the batch size", batch(), 65535);
    refuse_above(call_, "in decoding, the number of keys", keys(), 262144);
    if (batch() > 256 || keys() > 65536) call_.require(chips::kLargeDecoding);
  }

  void check_prompt() const {
    refuse_above(call_, "the number of tokens", std::max(concrete(shape_.q.rows), keys()),
                 20 << 20);
    if (shape_.input.packed()) return refuse_above(call_, "the number of sequences", batch(), 4096);
    refuse_above(call_, "the batch size", batch(), 65536);
    if (attention_.features % 16 == 0) return;
    refuse_above(call_, "unless the head size is a multiple of 16, the batch size", batch(), 128);
  }

  void check_prompt_on_chip() const {
    if (a_.sparse_mode != 0 || a_.pre_tokens != kUnlimitedTokens ||
        (a_.next_tokens != 0 && a_.next_tokens != kUnlimitedTokens)) {
      call_.require(chips::kSparsePrompts);
    }
    if (!a_.actual_seq_lengths.empty() || !a_.actual_seq_lengths_kv.empty() ||
        attention_.heads != attention_.key_heads || shape_.dtype == at::kChar) {
      call_.require(chips::kGeneralPrompts);
    }
    if (batch() > 128 || shape_.q.rows > 65535 || keys() > 65535)
      call_.require(chips::kLargePrompts);
  }

  void check_pages() const {
    const bool heads_first = shape_.input.name() == "BNSD" || shape_.input.packed();
    call_.refuse_unless(
        shape_.cache.joins_heads() || heads_first, kOpsParam, "in layout ", shape_.name,
        ", a paged cache must have shape [blocks, block_size, H], but got ", a_.value.sizes());
    if (shape_.cache.joins_heads()) {
      refuse_above(call_, "the last size of a paged cache",
                   attention_.key_heads * attention_.features, 65536);
    }
    const bool is_flexible = shape_.input.packed() || is_latent();
    const int64_t unit = !is_flexible && !shape_.is_decoding(family_) ? 128
                         : a_.key.scalar_type() == at::kChar          ? 32
                                                                      : 16;
    call_.refuse_unless(attention_.pages.size % unit == 0, kOpsParam,
                        "block_size must be a multiple of ", unit, ", but got ",
                        attention_.pages.size);
    if (family_ == Family::kFused)
      refuse_above(call_, "block_size", attention_.pages.size, is_flexible ? 1024 : 512);
  }

  void check_rope() const {
    call_.refuse_unless(
        attention_.rope_features == 64 && (attention_.features == 128 || is_latent()), kOpsParam,
        "rope inputs must have a head size of 64, and query one of 128 or 512, but got ",
        attention_.rope_features, " and ", attention_.features);
    if (!is_latent()) return;
    call_.refuse_unless(attention_.key_heads == 1 && attention_.heads <= 128 &&
                            std::has_single_bit<uint64_t>(attention_.heads),
                        kOpsParam,
                        "rope inputs with a head size of 512 need one key head, and a power of two "
                        "up to 128 of query heads, but got ",
                        attention_.key_heads, " and ", attention_.heads);
    const int64_t mode = a_.sparse_mode;
    call_.refuse_unless(mode != kMaskAlone && mode != kCausalFromTop, kOpsParam,
                        "rope inputs with a head size of 512 need sparse_mode 0, 3 or 4, but got ",
                        mode);
  }

  void check_fused() const {
    call_.refuse_unless(!shape_.needs_rope() || (shape_.has_rope && attention_.features == 128),
                        kOpsParam, "input_layout ", shape_.name,
                        " needs rope inputs and a head size of 128");
    call_.refuse_unless(shape_.name != "BNSD_BSND" || shape_.q.rows != 1, kOpsParam,
                        "input_layout BNSD_BSND needs more than one query for each sequence");
    if (!shape_.input.packed() || shape_.has_rope) return;
    const bool supported =
        (attention_.features == 128 || attention_.features == 192) &&
        (attention_.value_features == 128 || attention_.value_features == attention_.features);
    call_.refuse_unless(
        supported, kOpsParam, "in layout ", shape_.name,
        ", the head sizes of key and value must be 128 and 128, 192 and 128, or 192 "
        "and 192, but got ",
        attention_.features, " and ", attention_.value_features);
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
