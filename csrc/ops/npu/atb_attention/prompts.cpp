// ATB's attention over prompts, whose keys are packed, or lie in a paged cache after a prefix.
#include "ops/npu/atb_attention/masks.h"

namespace foothill::ops::atb_attention {
namespace {

enum MaskType : int64_t {
  kNoMask,
  kFull,
  kFullAlibi,
  kCompressed,
  kCompressedAlibi,
  kCompressedRootAlibi,
  // It counts from the first key, not from the query. That shifts whole rows, which softmax undoes.
  kCompressedLeftAlibi,
  kCausal = 9,
};

void apply_mask(const Call& call, const args::Atb& a, AtbCall& atb, int64_t type) {
  if (type == kNoMask) return;
  if (type == kCausal) return make_causal(atb);
  if (type == kCompressed) return apply_compressed_mask(call, atb, a.mask);
  if (type > kCompressed) {
    return apply_compressed_alibi(call, atb, a.mask, a.slopes, type == kCompressedRootAlibi);
  }
  apply_full_mask(call, atb, a.mask, type == kFull ? FullMask::kBySequence : FullMask::kByHead);
}

void attend_to_prompts(const Call& call, const args::Atb& a, int64_t mask_type) {
  if (!call.has_known_sizes()) return;
  AtbCall atb(call, a);
  if (call.is_meta()) return atb.check_output(a.out);
  if (a.query_lens.defined()) {
    atb.find_packed_sequences(a.query_lens);
  } else {
    const Lengths lengths = lengths_of(call, a.query_list);
    atb.find_sequences(lengths, lengths);
  }
  apply_mask(call, a, atb, mask_type);
  atb.check_output(a.out);
  atb.run(a.out);
}

void follow_prefixes(const Call& call, const args::Atb& a, AtbCall& atb, int64_t mask_type) {
  if (a.query_lens.defined()) {
    atb.find_sequences(lengths_of(call, a.query_lens), lengths_of(call, a.key_lens));
  } else {
    atb.find_sequences(lengths_of(call, a.query_list), lengths_of(call, a.key_list));
  }
  for (const kernels::Sequence& sequence : atb.attention.sequences) {
    const int64_t prefix = sequence.keys - sequence.queries;
    if (prefix >= 0 && prefix % 128 == 0) continue;
    call.refuse(rules::kAtbAttentionPrefixLength, sequence.keys, " keys for ", sequence.queries,
                " queries");
    break;
  }
  apply_mask(call, a, atb, mask_type);
}

void attend_after_prefixes(const Call& call, const args::Atb& a, int64_t mask_type) {
  if (!call.has_known_sizes()) return;
  AtbCall atb(call, a);
  const int64_t features = atb.attention.features;
  call.refuse_unless(atb.block_size() == 128 && features <= 128 && features % 16 == 0 &&
                         atb.attention.value_features == features,
                     rules::kAtbAttentionPrefixCache, a.key.sizes(), " and ", a.value.sizes());
  if (!call.is_meta()) follow_prefixes(call, a, atb, mask_type);
  atb.check_output(a.out);
  if (!call.is_meta()) atb.run(a.out);
}

}  // namespace

void flash_attention(const Call& call, const args::Atb& a) {
  attend_to_prompts(call, a, kFull);
}

void flash_attention_unpad(const Call& call, const args::Atb& a) {
  attend_to_prompts(call, a, kNoMask);
}

void flash_attention_v2_out(const Call& call, const args::Atb& a) {
  call.refuse_unless(a.mask_type != kNoMask && a.mask_type != kCompressed,
                     rules::kAtbAttentionUnwiredMask, a.mask_type);
  attend_to_prompts(call, a, a.mask_type);
}

void flash_attention_v3(const Call& call, const args::Atb& a) {
  attend_to_prompts(call, a, kCompressed);
}

void flash_attention_qlens(const Call& call, const args::Atb& a) {
  attend_after_prefixes(call, a, kCompressed);
}

void flash_attention_prefix_v2_out(const Call& call, const args::Atb& a) {
  attend_after_prefixes(call, a, a.mask_type);
}

Tensor self_attention_prefix_encoder(const Call& call, const args::Atb& a) {
  if (!call.has_known_sizes()) return call.empty_like(a.query);
  AtbCall atb(call, a);
  call.check(atb.attention.value_features == atb.attention.features, kOpsParam,
             "value must have the head size of key, but got shapes ", a.value.sizes(), " and ",
             a.key.sizes());
  if (call.is_meta()) return call.empty_like(a.query);
  const std::string_view name = a.mask_name.value_or("mask_type_causal_mask");
  follow_prefixes(call, a, atb,
                  name == "mask_type_causal_mask"      ? kCausal
                  : name == "mask_type_norm_compress"  ? kCompressed
                  : name == "mask_type_alibi_compress" ? kCompressedAlibi
                                                       : kCompressedRootAlibi);
  Tensor out = call.empty_like(a.query);
  atb.run_into_new(out);
  return out;
}

}  // namespace foothill::ops::atb_attention
