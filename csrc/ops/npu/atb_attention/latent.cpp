// ATB's multi-head latent attention, in which queries and keys have their rotary features apart.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <limits>

#include "kernels/attention/merge.h"
#include "ops/framework/buffers.h"
#include "ops/npu/atb_attention/masks.h"

namespace foothill::ops::atb_attention {
namespace {

bool keeps_log_sum_exp(const args::Atb& a) {
  return a.calc_type == "calc_type_ring";
}

// Of queries that no sequence holds, or that see no key.
Tensor empty_log_sum_exp(const Call& call, at::IntArrayRef sizes) {
  return at::full(sizes, -std::numeric_limits<float>::infinity(),
                  at::device(call.device()).dtype(at::kFloat));
}

void check_three_axes(const Call& call, const Argument& tensor) {
  call.check(tensor.dim() == 3, kOpsParam, tensor.name,
             " must have shape [tokens, heads, head size], but got ", tensor.sym_sizes());
}

AtbCall latent_call(const Call& call, const args::Atb& a) {
  if (a.mask_name.value_or("undefined") != "undefined") {
    runtime::not_implemented(c10::str("mask_type ", a.mask_name.value_or(""), " of ", call.op(),
                                      ", whose meaning is unpublished"));
  }
  const bool is_int8 = a.cache_mode == "int8_nzcache";
  AtbCall atb(call, a,
              {.fractal = is_int8 || a.cache_mode == "nzcache", .value_features = a.query.size(2)});
  for (const Argument* tensor : {&a.query, &a.key}) {
    is_int8 ? call.check_dtype(*tensor, {at::kChar}) : call.check_float(*tensor);
  }
  for (const Argument* scale : {&a.score_scale, &a.output_scale}) {
    call.check(scale->defined() == is_int8, kOpsParam, scale->name,
               " must be given with cache_mode int8_nzcache, and only then");
    if (is_int8) call.check_shape(*scale, {a.num_heads});
  }
  call.refuse_unless(atb.block_size() <= 128 && (!is_int8 || a.num_heads != 128),
                     rules::kAtbLatentAttentionSizes, a.num_heads, " heads and blocks of ",
                     atb.block_size());
  return atb;
}

// The log-sum-exp is float32, or undefined unless calc_type keeps it.
TwoTensors attend_to_latents(const Call& call, const args::Atb& a) {
  check_three_axes(call, a.query);
  const Tensor out = call.empty(a.query.sym_sizes(), a.query_rope.scalar_type());
  if (call.is_meta()) {
    if (call.has_known_sizes()) latent_call(call, a);
    if (!keeps_log_sum_exp(a)) return {out, Tensor()};
    return {out, call.empty(c10::SymDimVector{out.sym_size(0), out.sym_size(1), 1}, at::kFloat)};
  }
  AtbCall atb = latent_call(call, a);
  const Lengths keys = lengths_of(call, a.key_list);
  call.refuse_unless(keys.values.size() <= 8192, rules::kAtbLatentAttentionSizes,
                     keys.values.size(), " sequences");
  if (a.query_list.empty()) {
    atb.find_decoding_sequences(keys);
  } else {
    atb.find_sequences(lengths_of(call, a.query_list), keys);
    call.check(atb.longest().queries <= 1 || a.calc_type == "calc_type_spec", kOpsParam,
               "qseqlen above 1 needs calc_type_spec, but has ", atb.longest().queries);
  }
  const Tensor logs =
      keeps_log_sum_exp(a) ? empty_log_sum_exp(call, {out.size(0), out.size(1), 1}) : Tensor();
  atb.run_into_new(out, logs);
  return {out, logs};
}

// An output may be an input too, so results are copied only when all have been computed.
void copy_results(const Call& call, const args::Atb& a, const Tensor& out, const Tensor& logs) {
  call.check_like(a.out, out);
  if (logs.defined()) call.check_shape(a.lse, logs.sym_sizes());
  if (call.is_meta()) return;
  at::assert_no_internal_overlap(a.out);
  if (logs.defined()) {
    at::assert_no_overlap(a.lse, a.out);
    a.lse.copy_(logs);
  }
  a.out.copy_(out);
}

// `out` and `logs` become attention over the keys of the earlier calls too.
Tensor merge_with_previous(const Call& call, const args::Atb& a, const Tensor& out,
                           const Tensor& logs) {
  const int64_t tokens = out.size(0);
  const int64_t heads = out.size(1);
  Indices places(tokens * heads);
  for (int64_t row = 0; row < tokens * heads; ++row) {
    places[row] = row % heads * tokens + row / heads;
  }
  const Tensor previous = a.pre_out.contiguous();
  const Tensor previous_logs = a.prev_lse.contiguous();
  Tensor merged = call.empty(out.sizes(), a.query.scalar_type());
  kernels::merge_attentions({{{read(previous), previous_logs.const_data_ptr<float>()},
                              {read(out), logs.const_data_ptr<float>()}},
                             tokens * heads,
                             out.size(2),
                             places.data()},
                            write(merged), logs.mutable_data_ptr<float>(), nullptr,
                            torch_threads());
  return merged;
}

}  // namespace

Tensor multi_head_latent_attention(const Call& call, const args::Atb& a) {
  return std::get<0>(attend_to_latents(call, a));
}

TwoTensors multi_head_latent_attention_lse(const Call& call, const args::Atb& a) {
  const auto [out, logs] = attend_to_latents(call, a);
  return {out, a.return_lse && logs.defined() ? logs.to(out.scalar_type()) : Tensor()};
}

void multi_head_latent_attention_lse_out(const Call& call, const args::Atb& a) {
  const auto [out, logs] = attend_to_latents(call, a);
  copy_results(call, a, out, logs);
}

Tensor multi_head_latent_attention_get_workspace_lse(const Call& call, const args::Atb& a) {
  check_three_axes(call, a.query);
  if (call.has_known_sizes()) latent_call(call, a);
  return a.query.new_empty({0}, at::kByte);
}

TwoTensors ring_mla(const Call& call, const args::Atb& a) {
  check_three_axes(call, a.query);
  check_three_axes(call, a.value);
  const c10::SymDimVector sizes{a.query.sym_size(0), a.query.sym_size(1), a.value.sym_size(2)};
  const c10::SymDimVector log_sizes{sizes[1], sizes[0]};
  const bool merges = a.calc_type == "calc_type_default";
  if (merges) {
    call.check_shape(a.pre_out, sizes);
    call.check_shape(a.prev_lse, log_sizes);
  }
  if (call.is_meta()) {
    if (call.has_known_sizes()) const AtbCall checked(call, a);
    return {call.empty(sizes, a.query.scalar_type()), call.empty(log_sizes, at::kFloat)};
  }
  call.refuse_unless(a.query_lens.is_cpu(), rules::kAtbRingLengthsOnCpu);
  AtbCall atb(call, a);
  atb.find_packed_sequences(a.query_lens);
  const auto is_unlisted = [](const kernels::Sequence& sequence) {
    return sequence.queries == 0 || (sequence.keys != 0 && sequence.keys < sequence.queries);
  };
  call.refuse_unless(std::ranges::none_of(atb.attention.sequences, is_unlisted),
                     rules::kAtbRingLengths);
  if (a.mask_name == "mask_type_triu") {
    // Upstream's test aligns this triangle with the first key.
    apply_compressed_mask(call, atb, a.mask, Diagonal::kFromFirstKey);
  }
  const Tensor out = call.empty(sizes, merges ? at::kFloat : a.query.scalar_type());
  const Tensor logs = empty_log_sum_exp(call, C10_AS_INTARRAYREF_SLOW(log_sizes));
  atb.run_into_new(out, logs.t());
  return {merges ? merge_with_previous(call, a, out, logs) : out, logs};
}

void ring_mla_out(const Call& call, const args::Atb& a) {
  const auto [out, logs] = ring_mla(call, a);
  copy_results(call, a, out, logs);
}

}  // namespace foothill::ops::atb_attention
