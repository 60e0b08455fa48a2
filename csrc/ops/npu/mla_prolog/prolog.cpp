// npu_mla_prolog: from hidden states to the queries of latent attention, and to its caches.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <numeric>

#include "ops/framework/overlap.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/framework/scales.h"
#include "ops/npu/mla_prolog/prolog_call.h"

namespace foothill::ops::mla_prolog {
namespace {

// One that the modes do not give is empty.
struct PrologResults {
  PrologResults(const Call& call, const args::Prolog& a, const PrologCall& c) {
    const auto result = [&](bool given, c10::SymIntArrayRef sizes, at::ScalarType dtype) {
      return given ? call.empty(sizes, dtype) : call.empty({0}, dtype);
    };
    const bool has_codes = c.modes.caches == Caches::kPerTensor;
    query =
        result(true, c.per_token({c.heads, c.latent_size}), has_codes ? c.codes.storage : c.dtype);
    query_rope = result(true, c.per_token({c.heads, c.rope_size}), c.dtype);
    query_scale = result(has_codes, {c.tokens, c.heads, 1}, at::kFloat);
    norm = result(a.query_norm_flag, c.per_token({c.query_rank}), c.up_query.encoding.storage);
    norm_scale = result(a.query_norm_flag && c.modes.weights != Weights::kPlain,
                        {c.tokens, c.is_microscaled() ? c.query_rank / kMxBlock : 1},
                        c.is_microscaled() ? at::kFloat8_e8m0fnu : at::kFloat);
  }

  Tensor query;
  Tensor query_rope;
  Tensor query_scale;
  Tensor norm;
  Tensor norm_scale;
};

void set_result(const Tensor& result, const Tensor& values) {
  if (result.numel() != 0) result.view(values.sizes()).copy_(values);
}

// `heads` is [tokens, heads, channels].
Tensor rope(const Call& call, const args::Prolog& a, const Tensor& heads) {
  const auto per_token = [&](const Tensor& angles) {
    return angles.reshape({heads.size(0), 1, heads.size(2)});
  };
  return rotary::rotated(call, heads, per_token(a.rope_cos), per_token(a.rope_sin),
                         rotary::kInterleaveHalf);
}

Factor compressed_query(const Call& call, const args::Prolog& a, const PrologCall& c,
                        const Factor& x) {
  const Tensor norm = cache::rms_normed(call, project(call, x, c.down_query), a.rmsnorm_gamma_cq,
                                        a.rmsnorm_epsilon_cq, c.modes.query_factor);
  if (c.modes.weights == Weights::kPlain) return {norm.to(c.dtype), c.up_query.encoding};
  if (c.is_microscaled()) return quantized_factor(call, norm.to(c.dtype), c.codes, true);
  if (a.smooth_scales_cq.defined()) norm.mul_(a.smooth_scales_cq);
  return quantized_factor(call, norm, c.codes);
}

void compute_queries(const Call& call, const args::Prolog& a, const PrologCall& c, const Factor& x,
                     const PrologResults& results) {
  const Factor norm = compressed_query(call, a, c, x);
  set_result(results.norm, norm.values);
  set_result(results.norm_scale, norm.scale);
  const int64_t tokens = x.values.size(0);
  const Tensor heads = project(call, norm, c.up_query).view({tokens, a.weight_uk.size(0), -1});
  const Tensor query = absorb(call, heads.slice(2, 0, a.weight_uk.size(1)), a.weight_uk);
  const Tensor query_rope = rope(call, a, heads.slice(2, a.weight_uk.size(1)));
  if (c.modes.caches != Caches::kPerTensor) {
    set_result(results.query, query);
    set_result(results.query_rope, query_rope);
    return;
  }
  const Factor codes = quantized_factor(call, query.flatten(0, 1), c.codes);
  set_result(results.query, codes.values);
  set_result(results.query_scale, codes.scale);
  // Attention adds this part's scores to the integer ones, and only then scales both back.
  const Tensor factor = (c.latent_storage.scale / codes.scale).masked_fill_(codes.scale == 0, 0);
  set_result(results.query_rope, query_rope.flatten(0, 1).mul_(factor));
}

Indices prolog_slots(const Call& call, const args::Prolog& a, const cache::PagedCache& cache,
                     int64_t tokens) {
  if (!a.cache_mode.starts_with("PA")) {
    Indices slots(tokens);
    std::iota(slots.begin(), slots.end(), 0);
    return slots;
  }
  if (!a.cache_mode.starts_with("PA_BLK")) {
    call.check(a.cache_index.numel() == tokens, kOpsParam,
               "cache_index must have an entry for each of ", tokens, " tokens, but got shape ",
               a.cache_index.sizes());
    return cache.read_slots(call, a.cache_index);
  }
  Indices lengths;
  if (a.token_x.dim() == 3) {
    lengths.assign(a.token_x.size(0), a.token_x.size(1));
  } else {
    call.check_given(a.actual_seq_len);
    const Indices ends = read_indices(a.actual_seq_len);
    call.check(!ends.empty() && ends.back() == tokens, kOpsValue,
               "actual_seq_len must hold running totals that end at the ", tokens, " tokens");
    lengths = cache::lengths_between(call, a.actual_seq_len, 0, ends);
  }
  return cache.slots_in_blocks(call, a.cache_index, read_indices(a.cache_index), lengths);
}

// The bytes of each token's codes, rotated channels and scales, one after the other.
Tensor merged_rows(const Call& call, const args::Prolog& a, const PrologCall& c,
                   const Tensor& latent, const Tensor& key_rope) {
  if (a.k_nope_clip_alpha.defined() && floats_of(a.k_nope_clip_alpha, 1) != std::vector{1.0F}) {
    runtime::not_implemented(c10::str(
        call.op(), " with a k_nope_clip_alpha other than 1, whose meaning is unpublished"));
  }
  const Factor tiles = quantized_factor(call, latent.view({-1, a.tile_size}), c.codes);
  const auto bytes = [&](const Tensor& part) {
    return part.view({latent.size(0), -1}).view(at::kByte);
  };
  return at::cat({bytes(tiles.values), bytes(key_rope.to(c.dtype)), bytes(tiles.scale)}, 1);
}

void write_caches(const Call& call, const args::Prolog& a, const PrologCall& c, const Factor& x) {
  const bool merges = c.modes.caches == Caches::kPerTile;
  check_writable(call, a.kv_cache);
  if (!merges) check_writable(call, a.kr_cache);
  const cache::PagedCache latents(call, as_blocks(a, a.kv_cache), c.paging);
  const Indices slots = prolog_slots(call, a, latents, x.values.size(0));

  const Tensor key = project(call, x, c.down_key);
  const int64_t latent_size = a.weight_uk.size(2);
  const Tensor latent = cache::rms_normed(call, key.slice(1, 0, latent_size), a.rmsnorm_gamma_ckv,
                                          a.rmsnorm_epsilon_ckv, c.modes.key_factor);
  const Tensor key_rope = rope(call, a, key.slice(1, latent_size).unsqueeze(1));
  if (merges) return latents.write(slots, merged_rows(call, a, c, latent, key_rope));
  const cache::PagedCache ropes(call, as_blocks(a, a.kr_cache), c.paging);
  const Tensor stored_rope = c.rope_storage.encode(call, key_rope);
  latents.write(slots, c.latent_storage.encode(call, latent));
  ropes.write(slots, stored_rope);
}

PrologResults prolog(const Call& call, const args::Prolog& a, const Modes& modes) {
  const PrologCall c(call, a, modes);
  PrologResults results(call, a, c);
  if (call.is_meta() || c.tokens == 0) return results;
  const Factor x{c.x.values.flatten(0, -2), c.x.encoding, c.x.scale};
  compute_queries(call, a, c, x, results);
  if (a.kv_cache.numel() != 0) write_caches(call, a, c, x);
  return results;
}

}  // namespace

TwoTensors mla_prolog(const Call& call, const args::Prolog& a) {
  const PrologResults results = prolog(call, a, implied_modes(a));
  return {results.query, results.query_rope};
}

ThreeTensors mla_prolog_v2(const Call& call, const args::Prolog& a) {
  const Modes modes = implied_modes(a);
  const PrologResults results = prolog(call, a, modes);
  if (modes.caches == Caches::kPerTensor) {
    return {results.query, results.query_rope, results.query_scale};
  }
  const Tensor unused = call.empty({1}, at::kFloat);
  return {results.query, results.query_rope, call.is_meta() ? unused : unused.zero_()};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> mla_prolog_v3(const Call& call,
                                                                 const args::Prolog& a) {
  const PrologResults r = prolog(call, a, stated_modes(call, a));
  return {r.query, r.query_rope, r.query_scale, r.norm, r.norm_scale};
}

}  // namespace foothill::ops::mla_prolog
