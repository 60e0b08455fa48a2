#include "ops/npu/mla_prolog/prolog_call.h"

#include <optional>

#include "chips/rules/caches.h"
#include "ops/framework/rotary/rotation.h"

namespace foothill::ops::mla_prolog {
namespace {

Encoding codes_of(Weights weights) {
  if (weights == Weights::kHiFloat8) return {at::kByte, Code::kHiFloat8};
  return weights >= Weights::kMxFloat8 ? encoding_of(at::kFloat8_e4m3fn) : kInt8;
}

void check_ranks(const Call& call, const args::Prolog& a) {
  // Programs match on the card's words.
  call.check(a.token_x.dim() == 2 || a.token_x.dim() == 3, kOpsParam,
             "token_x dim num should be 2 or 3, but the actual value is ", a.token_x.dim());
  call.check(a.weight_uk.dim() == 3, kOpsParam,
             "weight_uk dim num should be 3, but the actual value is ", a.weight_uk.dim());
  call.check(a.rope_sin.dim() == a.token_x.dim(), kOpsParam, "rope_sin dim num should be ",
             a.token_x.dim(), ", but the actual value is ", a.rope_sin.dim());
  call.check(a.weight_dq.dim() == 2, kOpsParam, "weight_dq must be a matrix, but got shape ",
             a.weight_dq.sym_sizes());
  for (const Argument* weight : {&a.weight_dq, &a.weight_uk}) {
    call.check(weight->sym_numel() > 0, kOpsParam, weight->name,
               " must not be empty, but got shape ", weight->sym_sizes());
  }
  call.check(a.rope_sin.sym_size(-1) > 0, kOpsParam, "rope_sin must have channels, but got shape ",
             a.rope_sin.sym_sizes());
}

// The argument that may name a tensor's encoding.
struct DtypeNumber {
  std::string_view name;
  std::optional<int64_t> value;
};

void check_encoding(const Call& call, const Argument& tensor, const DtypeNumber& number,
                    const Encoding& expected) {
  const Encoding own = encoding_in(call, tensor, number.name, number.value);
  call.check(own == expected && (own.code || tensor.scalar_type() == own.storage), kOpsType,
             "in this mode, ", tensor.name, " must be ", expected.name(), ", but is ", own.name());
}

// If it is quantised, it has `count` scales, each of which serves `depth` values or a block of
// them.
Factor check_factor(const Call& call, const PrologCall& c, Weights least, const Argument& values,
                    const DtypeNumber& number, const Argument& scale, const c10::SymInt& count,
                    const c10::SymInt& depth) {
  const bool is_quantized = c.modes.weights >= least;
  const Encoding encoding = is_quantized ? c.codes : encoding_of(c.dtype);
  check_encoding(call, values, number, encoding);
  if (!is_quantized) return {values, encoding};
  if (c.is_microscaled()) {
    call.check(depth % kMxBlock == 0, kOpsParam, "with microscaling, ", values.name,
               " must have whole blocks of ", kMxBlock, ", but got shape ", values.sym_sizes());
    call.check_like(scale, {count, depth / kMxBlock}, at::kFloat8_e8m0fnu);
  } else {
    call.check_dtype(scale, {at::kFloat});
    call.check(scale.sym_numel() == count, kOpsParam, scale.name, " must have ", count,
               " values, but got shape ", scale.sym_sizes());
  }
  return {values, encoding, scale};
}

void check_products(const Call& call, const args::Prolog& a, PrologCall& c) {
  const c10::SymInt hidden = a.token_x.sym_size(-1);
  const c10::SymInt query_width = c.heads * (a.weight_uk.sym_size(1) + c.rope_size);
  const c10::SymInt key_width = c.latent_size + c.rope_size;
  call.check_shape(a.weight_dq, {hidden, c.query_rank});
  call.check_shape(a.weight_uq_qr, {c.query_rank, query_width});
  call.check_shape(a.weight_dkv_kr, {hidden, key_width});
  call.check_dtype(a.weight_uk, {c.dtype});
  call.check_shape(a.rmsnorm_gamma_cq, {c.query_rank});
  call.check_shape(a.rmsnorm_gamma_ckv, {c.latent_size});
  call.check_shape(a.rope_sin, c.per_token({c.rope_size}));
  rotary::check_angles(call, a.rope_sin, a.rope_cos, a.rope_sin.sym_sizes());
  if (a.smooth_scales_cq.defined()) call.check_shape(a.smooth_scales_cq, {1, c.query_rank});
  c.x = check_factor(call, c, Weights::kInt8, a.token_x, {"token_x_dtype", a.token_x_dtype},
                     a.dequant_scale_x, c.tokens, hidden);
  c.down_query =
      check_factor(call, c, Weights::kInt8, a.weight_dq, {"weight_dq_dtype", a.weight_dq_dtype},
                   a.dequant_scale_w_dq, c.query_rank, hidden);
  c.up_query = check_factor(call, c, Weights::kInt8Query, a.weight_uq_qr,
                            {"weight_uq_qr_dtype", a.weight_uq_qr_dtype}, a.dequant_scale_w_uq_qr,
                            query_width, c.query_rank);
  c.down_key = check_factor(call, c, Weights::kInt8, a.weight_dkv_kr,
                            {"weight_dkv_kr_dtype", a.weight_dkv_kr_dtype},
                            a.dequant_scale_w_dkv_kr, key_width, hidden);
  for (const Argument* weight : {&a.weight_dq, &a.weight_uq_qr, &a.weight_dkv_kr}) {
    call.refuse_unless(call.is_meta() || cache::is_in_nz(*weight), chips::rules::kMlaPrologWeights,
                       weight->name, " in a base format");
  }
}

void check_layout(const Call& call, const args::Prolog& a, const PrologCall& c,
                  const Argument& cache, const c10::SymInt& width) {
  if (a.cache_mode.starts_with("PA")) {
    cache::check_cache(call, cache, c.paging, 1, width);
    cache::check_same_blocks(call, cache, a.kv_cache, c.paging);
    return;
  }
  call.check(a.token_x.dim() + 1 == std::ssize(a.cache_mode), kOpsParam, "with cache_mode ",
             a.cache_mode, ", token_x must have ", a.cache_mode.size() - 1,
             " dimensions, but got shape ", a.token_x.sym_sizes());
  call.check_shape(cache, c.per_token({1, width}));
}

void check_caches(const Call& call, const args::Prolog& a, PrologCall& c) {
  const Caches mode = c.modes.caches;
  if (mode != Caches::kPlain) c.latent_storage.encoding = c.codes;
  check_encoding(call, a.kv_cache, {"kv_cache_dtype", a.kv_cache_dtype}, c.latent_storage.encoding);
  if (a.cache_mode.starts_with("PA")) call.check_given(a.cache_index);
  if (mode == Caches::kPerTile) {
    call.check(a.tile_size > 0 && c.latent_size % a.tile_size == 0, kOpsValue,
               "tile_size must divide the ", c.latent_size, " latent channels, but got ",
               a.tile_size);
    const c10::SymInt rope_bytes = c.rope_size * static_cast<int64_t>(c10::elementSize(c.dtype));
    const c10::SymInt scale_bytes = c.latent_size / a.tile_size * int64_t{sizeof(float)};
    return check_layout(call, a, c, a.kv_cache, c.latent_size + rope_bytes + scale_bytes);
  }
  if (mode != Caches::kPlain) {
    call.check_given(a.quant_scale_ckv);
    c.latent_storage.scale = a.quant_scale_ckv;
  }
  if (mode == Caches::kPerChannel) {
    call.check_given(a.quant_scale_ckr);
    c.rope_storage.encoding = encoding_of(a.kr_cache.scalar_type());
    c.rope_storage.scale = a.quant_scale_ckr;
  }
  c.latent_storage.check(call, a.kv_cache, c.dtype, 1, c.latent_size);
  c.rope_storage.check(call, a.kr_cache, c.dtype, 1, c.rope_size);
  check_layout(call, a, c, a.kv_cache, c.latent_size);
  check_layout(call, a, c, a.kr_cache, c.rope_size);
  if (mode == Caches::kPerTensor && !call.is_meta()) {
    // The second version takes a whole row, of which the first counts.
    c.latent_storage.scale = {a.quant_scale_ckv.name, a.quant_scale_ckv.flatten().narrow(0, 0, 1)};
  }
}

cache::Storage plain_storage(at::ScalarType dtype, const Argument& scale) {
  return {encoding_of(dtype), {scale.name, Tensor()}, {"an offset", Tensor()}};
}

}  // namespace

Modes implied_modes(const args::Prolog& a) {
  const bool has_scale = a.quant_scale_ckv.defined();
  if (a.token_x.scalar_type() == at::kChar) {
    return {Weights::kInt8, has_scale ? Caches::kPerTensor : Caches::kPlain};
  }
  return {a.weight_uq_qr.scalar_type() == at::kChar ? Weights::kInt8Query : Weights::kPlain,
          has_scale ? Caches::kPerChannel : Caches::kPlain};
}

Modes stated_modes(const Call& call, const args::Prolog& a) {
  const Modes modes{static_cast<Weights>(a.weight_quant_mode),
                    static_cast<Caches>(a.kv_cache_quant_mode), a.qc_qr_scale, a.kc_scale};
  const bool per_tensor = modes.caches == Caches::kPerTensor;
  call.check(
      per_tensor == (a.query_quant_mode == 1) && (!per_tensor || modes.weights >= Weights::kInt8),
      kOpsValue, "query_quant_mode 1 and kv_cache_quant_mode 1 go together, and need a ",
      "weight_quant_mode from 2 on, but got ", a.query_quant_mode, ", ", a.kv_cache_quant_mode,
      " and ", a.weight_quant_mode);
  const int64_t merged = modes.caches == Caches::kPerTile ? 1 : 0;
  if (a.ckvkr_repo_mode != merged || a.quant_scale_repo_mode != merged) {
    runtime::not_implemented(c10::str(
        call.op(), " with ckvkr_repo_mode or quant_scale_repo_mode other than ", merged,
        " for kv_cache_quant_mode ", a.kv_cache_quant_mode, ", whose layout is unpublished"));
  }
  return modes;
}

PrologCall::PrologCall(const Call& call, const args::Prolog& a, const Modes& modes)
    : modes(modes),
      dtype(a.rope_sin.scalar_type()),
      codes(codes_of(modes.weights)),
      paging(a.cache_mode.ends_with("NZ") ? cache::Paging::kRetiled : cache::Paging::kPlain),
      latent_storage(plain_storage(dtype, a.quant_scale_ckv)),
      rope_storage(plain_storage(dtype, a.quant_scale_ckr)) {
  require_encoding(call, codes);
  check_ranks(call, a);
  token_sizes = a.token_x.sym_sizes().slice(0, a.token_x.dim() - 1);
  tokens = token_sizes[0] * (token_sizes.size() == 2 ? token_sizes[1] : 1);
  heads = a.weight_uk.sym_size(0);
  query_rank = a.weight_dq.sym_size(1);
  latent_size = a.weight_uk.sym_size(2);
  rope_size = a.rope_sin.sym_size(-1);
  check_products(call, a, *this);
  check_caches(call, a, *this);
}

c10::SymDimVector PrologCall::per_token(c10::SymIntArrayRef sizes) const {
  c10::SymDimVector all(token_sizes);
  all.append(sizes.begin(), sizes.end());
  return all;
}

Argument as_blocks(const args::Prolog& a, const Argument& cache) {
  return a.cache_mode == "TND" ? Argument(cache.name, cache.unsqueeze(0)) : cache;
}

}  // namespace foothill::ops::mla_prolog
