// ATB's paged attention: decoding, and chunks of prompts beside it ("split-fuse").
#include "ops/npu/atb_attention/masks.h"

namespace foothill::ops::atb_attention {
namespace {

void decode_from_pages(const Call& call, const args::Atb& a, AtbCall& atb) {
  constexpr int64_t kAlibi = 2;
  if (!call.is_meta()) {
    atb.find_decoding_sequences(a.key_lens.defined() ? lengths_of(call, a.key_lens)
                                                     : lengths_of(call, a.key_list));
    if (a.mask_type == kAlibi) apply_full_mask(call, atb, a.mask, FullMask::kByHead);
  }
  atb.check_output(a.out);
  if (!call.is_meta()) atb.run(a.out);
}

void refuse_large_blocks(const Call& call, const AtbCall& atb) {
  const int64_t key = atb.attention.features;
  const int64_t value = atb.attention.value_features;
  call.refuse_unless(key == value && key <= 256 && atb.block_size() <= kBlockArea / key,
                     rules::kAtbAttentionBlockArea, "head sizes ", key, " and ", value,
                     " in blocks of ", atb.block_size());
}

void attend_in_chunks(const Call& call, const args::Atb& a, bool has_compressed_mask) {
  if (!call.has_known_sizes()) return;
  AtbCall atb(call, a);
  refuse_large_blocks(call, atb);
  if (call.is_meta()) return atb.check_output(a.out);
  atb.find_sequences(lengths_of(call, a.query_lens), lengths_of(call, a.key_lens));
  if (has_compressed_mask) {
    apply_compressed_mask(call, atb, a.mask);
  } else {
    apply_full_mask(call, atb, a.mask, FullMask::kByToken);
  }
  atb.check_output(a.out);
  atb.run(a.out);
}

}  // namespace

void paged_attention(const Call& call, const args::Atb& a) {
  if (!call.has_known_sizes()) return;
  AtbCall atb(call, a);
  decode_from_pages(call, a, atb);
}

// Servers ask between replays of a graph, so this must launch nothing and read no value.
Tensor paged_attention_get_workspace(const Call& call, const args::Atb& a) {
  if (call.has_known_sizes()) AtbCall(call, a).check_output(a.out);
  return a.query.new_empty({0}, at::kByte);
}

void paged_attention_mla(const Call& call, const args::Atb& a) {
  if (!call.has_known_sizes()) return;
  AtbCall atb(call, a, {.value_features = a.mla_vheadsize});
  decode_from_pages(call, a, atb);
}

void paged_attention_quant(const Call& call, const args::Atb& a) {
  constexpr int64_t kAllInt8 = 3;
  constexpr int64_t kFloat16Number = 1;
  if (a.quant_type != kAllInt8) {
    runtime::not_implemented(
        c10::str("quant_type ", a.quant_type, " of ", call.op(), ", whose meaning is unpublished"));
  }
  for (const Argument* codes : {&a.query, &a.key, &a.value}) call.check_dtype(*codes, {at::kChar});
  call.check_dtype(a.out, {a.outdata_type == kFloat16Number ? at::kHalf : at::kBFloat16});
  if (!call.has_known_sizes()) return;
  AtbCall atb(call, a);
  call.check_like(a.score_scale, {a.num_heads}, at::kFloat);
  call.check_like(a.output_scale, {a.num_heads}, at::kFloat);
  refuse_large_blocks(call, atb);
  decode_from_pages(call, a, atb);
}

void paged_attention_splitfuse(const Call& call, const args::Atb& a) {
  attend_in_chunks(call, a, false);
}

void paged_attention_splitfuse_v2(const Call& call, const args::Atb& a) {
  attend_in_chunks(call, a, true);
}

}  // namespace foothill::ops::atb_attention
