// The documented limits of attention for inference. Foothill's kernel has none of them.
#pragma once

#include <bit>

#include "chips/fused_capabilities.h"
#include "ops/npu/attention/inference_shape.h"
#include "ops/npu/attention/sparsity.h"

namespace foothill::ops::attention {

class InferenceLimits {
 public:
  InferenceLimits(const Call& call, Family family, const NamedArguments& in,
                  const InferenceShape& shape, const kernels::Attention& attention)
      : call_(call), family_(family), in_(in), shape_(shape), a_(attention) {}

  void check() const {
    refuse_above(call_, "the number of query heads", a_.heads, 256);
    refuse_above(call_, "the head size", std::max(a_.features, a_.value_features), 512);
    if (!is_latent())
      refuse_above(call_, "the number of query heads for each key head", a_.heads / a_.key_heads,
                   64);
    const auto precision = in_.get<int64_t>({"inner_precise"});
    call_.refuse_unless(precision >= 0 && precision <= 3, kOpsParam,
                        "inner_precise must be from 0 to 3, but got ", precision);
    shape_.is_decoding(family_) ? check_decoding() : check_prompt();
    if (shape_.paged) check_pages();
    if (shape_.has_rope) check_rope();
    if (family_ == Family::kFused) return check_fused();
    call_.refuse_unless(a_.value_features == a_.features, kOpsParam,
                        "value must have the head size of key, ", a_.features, ", but got ",
                        a_.value_features);
    if (family_ == Family::kPrompt) check_prompt_on_chip();
  }

 private:
  // Multi-head latent attention, as DeepSeek has it.
  bool is_latent() const { return shape_.has_rope && a_.features == 512; }
  int64_t batch() const { return std::ssize(a_.sequences); }
  int64_t keys() const {
    return shape_.paged ? longest(a_.sequences).keys : concrete(shape_.v.rows);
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
    if (a_.features % 16 == 0) return;
    refuse_above(call_, "unless the head size is a multiple of 16, the batch size", batch(), 128);
  }

  void check_prompt_on_chip() const {
    const auto next = in_.get<int64_t>({"next_tokens"});
    if (in_.get<int64_t>({"sparse_mode"}) != 0 ||
        in_.get<int64_t>({"pre_tokens"}) != kUnlimitedTokens ||
        (next != 0 && next != kUnlimitedTokens)) {
      call_.require(chips::kSparsePrompts);
    }
    if (in_.list({"actual_seq_lengths"}) || in_.list({"actual_seq_lengths_kv"}) ||
        a_.heads != a_.key_heads || shape_.dtype == at::kChar) {
      call_.require(chips::kGeneralPrompts);
    }
    if (batch() > 128 || shape_.q.rows > 65535 || keys() > 65535)
      call_.require(chips::kLargePrompts);
  }

  void check_pages() const {
    const bool heads_first = shape_.input.name() == "BNSD" || shape_.input.packed();
    call_.refuse_unless(shape_.cache.joins_heads() || heads_first, kOpsParam, "in layout ",
                        shape_.name,
                        ", a paged cache must have shape [blocks, block_size, H], but got ",
                        in_.required("value").sizes());
    if (shape_.cache.joins_heads()) {
      refuse_above(call_, "the last size of a paged cache", a_.key_heads * a_.features, 65536);
    }
    const bool is_flexible = shape_.input.packed() || is_latent();
    const int64_t unit = !is_flexible && !shape_.is_decoding(family_) ? 128
                         : a_.key.codes                               ? 32
                                                                      : 16;
    call_.refuse_unless(a_.pages.size % unit == 0, kOpsParam, "block_size must be a multiple of ",
                        unit, ", but got ", a_.pages.size);
    if (family_ == Family::kFused)
      refuse_above(call_, "block_size", a_.pages.size, is_flexible ? 1024 : 512);
  }

  void check_rope() const {
    call_.refuse_unless(
        a_.rope_features == 64 && (a_.features == 128 || is_latent()), kOpsParam,
        "rope inputs must have a head size of 64, and query one of 128 or 512, but got ",
        a_.rope_features, " and ", a_.features);
    if (!is_latent()) return;
    call_.refuse_unless(
        a_.key_heads == 1 && a_.heads <= 128 && std::has_single_bit<uint64_t>(a_.heads), kOpsParam,
        "rope inputs with a head size of 512 need one key head, and a power of two "
        "up to 128 of query heads, but got ",
        a_.key_heads, " and ", a_.heads);
    const auto mode = in_.get<int64_t>({"sparse_mode"});
    call_.refuse_unless(mode != kMaskAlone && mode != kCausalFromTop, kOpsParam,
                        "rope inputs with a head size of 512 need sparse_mode 0, 3 or 4, but got ",
                        mode);
  }

  void check_fused() const {
    call_.refuse_unless(!shape_.needs_rope() || (shape_.has_rope && a_.features == 128), kOpsParam,
                        "input_layout ", shape_.name, " needs rope inputs and a head size of 128");
    call_.refuse_unless(shape_.name != "BNSD_BSND" || shape_.q.rows != 1, kOpsParam,
                        "input_layout BNSD_BSND needs more than one query for each sequence");
    if (!shape_.input.packed() || shape_.has_rope) return;
    const bool supported = (a_.features == 128 || a_.features == 192) &&
                           (a_.value_features == 128 || a_.value_features == a_.features);
    call_.refuse_unless(
        supported, kOpsParam, "in layout ", shape_.name,
        ", the head sizes of key and value must be 128 and 128, 192 and 128, or 192 "
        "and 192, but got ",
        a_.features, " and ", a_.value_features);
  }

  const Call& call_;
  Family family_;
  const NamedArguments& in_;
  const InferenceShape& shape_;
  const kernels::Attention& a_;
};

}  // namespace foothill::ops::attention
