// ATB's form of the prolog, which starts with an RMS norm and has int8 weights throughout.
#include <utility>
#include <vector>

#include "kernels/qgemm/matmul.h"
#include "ops/framework/buffers.h"
#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/cache/steps.h"
#include "ops/framework/overlap.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/npu/mla_prolog/operators.h"
#include "ops/npu/mla_prolog/projection.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops::mla_prolog {
namespace {

constexpr double kAtbEpsilon = 1e-5;

bool is_static(const args::Preprocess& a) {
  return a.quant_mode == "per_tensor_quant_asymm";
}

// [..., tiles, rows, tile] as [..., rows, tiles * tile].
Tensor untiled(const Tensor& tiles) {
  return tiles.transpose(-3, -2).flatten(-2);
}

// An RMS norm with a shift, quantisation, and a product with the transpose of an int8 weight.
struct Stage {
  const Argument& gamma;
  const Argument& beta;
  const Argument& quant_scale;
  const Argument& quant_offset;
  const Argument& weight;  // [columns, depth], or in tiles [1, depth / 32, columns, 32].
  const Argument& descale;
  const Argument& bias;
  bool has_static_scale;

  void check(const Call& call, const c10::SymInt& depth, const c10::SymInt& columns) const {
    constexpr int64_t kTile = 32;
    call.check(depth > 0, kOpsParam, gamma.name, " must not be empty");
    call.check_shape(gamma, {depth});
    call.check_shape(beta, {depth});
    if (weight.dim() == 4 && depth % kTile == 0) {
      call.check_shape(weight, {1, depth / kTile, columns, kTile});
    } else {
      call.check_shape(weight, {columns, depth});
    }
    call.check_shape(descale, {columns});
    if (bias.defined()) call.check_shape(bias, {columns});
    if (!has_static_scale) return;
    call.check_shape(quant_scale, {1});
    call.check_shape(quant_offset, {1});
  }

  Tensor operator()(const Call& call, const Tensor& x) const {
    const Tensor norm = cache::rms_normed(call, x.to(at::kFloat), gamma, kAtbEpsilon).add_(beta);
    const cache::Storage fixed{kInt8, quant_scale, quant_offset, kernels::Scaling::kDivide};
    const Factor codes = has_static_scale ? Factor{fixed.encode(call, norm), kInt8}
                                          : quantized_factor(call, norm, kInt8);
    const int64_t k = x.size(1);
    const int64_t n = descale.numel();
    const int64_t bytes = kernels::packed_int8_matrix_bytes(k, n);
    const auto packed = runtime::prepacked(weight, {kernels::int8_layout()}, bytes, [&] {
      const Tensor rows = (weight.dim() == 4 ? untiled(weight) : Tensor(weight)).contiguous();
      std::vector<int32_t> words(kernels::divide_up(bytes, sizeof(int32_t)));
      kernels::pack_int8_matrix({read_codes(rows, kInt8), k, n, /*transposed=*/true}, words.data(),
                                torch_threads());
      return words;
    });
    return project_int8(call, codes, packed->data(), n, descale, bias);
  }
};

Stage down_stage(const args::Preprocess& a) {
  return {a.gamma0, a.beta0,    a.quant_scale0, a.quant_offset0,
          a.wdqkv,  a.descale0, a.bias0,        is_static(a)};
}

Stage up_stage(const args::Preprocess& a) {
  return {a.gamma1, a.beta1,    a.quant_scale1, a.quant_offset1,
          a.wuq,    a.descale1, a.bias1,        is_static(a)};
}

cache::Paging paging_of(const args::Preprocess& a) {
  if (a.cache_mode != "nzcache") return cache::Paging::kPlain;
  const bool has_usual_shape = a.kv_cache.dim() == 4 && a.kv_cache.sym_size(2) == 1;
  return has_usual_shape ? cache::Paging::kRetiled : cache::Paging::kTiled;
}

// Returns the sizes of the two parts of the query.
std::pair<c10::SymDimVector, c10::SymDimVector> check_preprocess(const Call& call,
                                                                 const args::Preprocess& a) {
  if (a.cache_mode == "int8_nzcache") {
    runtime::not_implemented(
        c10::str(call.op(), " with int8_nzcache, for which the use of the scales is unpublished"));
  }
  call.check(a.input.dim() == 2 && a.cos.dim() == 2 && a.cos.sym_size(1) > 0, kOpsParam,
             "input and cos must have a row for each token, but got shapes ", a.input.sym_sizes(),
             " and ", a.cos.sym_sizes());
  call.check((a.wuk.dim() == 3 || a.wuk.dim() == 4) && a.wuk.sym_numel() > 0, kOpsParam,
             "wuk must hold a matrix for each head, but got shape ", a.wuk.sym_sizes());
  const c10::SymInt tokens = a.input.sym_size(0);
  const c10::SymInt heads = a.wuk.sym_size(0);
  const c10::SymInt latent = a.wuk.sym_size(-1) * (a.wuk.dim() == 4 ? a.wuk.sym_size(1) : 1);
  const c10::SymInt rope = a.cos.sym_size(1);
  const c10::SymInt rank = a.gamma1.sym_numel();
  down_stage(a).check(call, a.input.sym_size(1), latent + rope + rank);
  up_stage(a).check(call, rank, heads * (a.wuk.sym_size(-2) + rope));
  call.check_shape(a.gamma2, {latent});
  rotary::check_angles(call, a.cos, a.sin, {tokens, rope});
  call.check_shape(a.slotmapping, {tokens});
  for (const Argument* each : {&a.wuk, &a.kv_cache, &a.kv_cache_rope}) {
    call.check_dtype(*each, {a.input.scalar_type()});
  }
  cache::check_cache(call, a.kv_cache, paging_of(a), 1, latent);
  cache::check_cache(call, a.kv_cache_rope, paging_of(a), 1, rope);
  cache::check_same_blocks(call, a.kv_cache_rope, a.kv_cache, paging_of(a));
  return {{tokens, heads, latent}, {tokens, heads, rope}};
}

struct Outputs {
  Argument query;
  Argument latents;
  Argument query_rope;
  Argument ropes;
};

void preprocess(const Call& call, const args::Preprocess& a, const Outputs& out) {
  const cache::PagedCache latents(call, out.latents, paging_of(a));
  const cache::PagedCache ropes(call, out.ropes, paging_of(a));
  const Indices slots = latents.read_slots(call, a.slotmapping);
  const auto keep_old_rows = [&] {
    if (!overlaps(out.latents, a.kv_cache)) out.latents.copy_(a.kv_cache);
    if (!overlaps(out.ropes, a.kv_cache_rope)) out.ropes.copy_(a.kv_cache_rope);
  };
  if (slots.empty()) return keep_old_rows();

  const int64_t tokens = a.input.size(0);
  const Tensor wuk = a.wuk.dim() == 4 ? untiled(a.wuk) : Tensor(a.wuk);
  const auto rope = [&](const Tensor& heads) {
    return rotary::rotated(call, heads, a.cos.unsqueeze(1), a.sin.unsqueeze(1), "half");
  };
  const std::vector<Tensor> parts =
      down_stage(a)(call, a.input)
          .split_with_sizes({wuk.size(2), a.cos.size(1), a.gamma1.numel()}, 1);
  const at::ScalarType dtype = a.input.scalar_type();
  const Tensor latent = cache::rms_normed(call, parts[0], a.gamma2, kAtbEpsilon).to(dtype);
  const Tensor key_rope = rope(parts[1].unsqueeze(1)).to(dtype);
  const Tensor heads = up_stage(a)(call, parts[2]).view({tokens, wuk.size(0), -1});
  const Tensor query = absorb(call, heads.slice(2, 0, wuk.size(1)), wuk);
  const Tensor query_rope = rope(heads.slice(2, wuk.size(1)));
  out.query.copy_(query);
  out.query_rope.copy_(query_rope);
  keep_old_rows();
  latents.write(slots, latent);
  ropes.write(slots, key_rope);
}

}  // namespace

FourTensors mla_preprocess(const Call& call, const args::Preprocess& a) {
  const auto [query_sizes, rope_sizes] = check_preprocess(call, a);
  const Outputs out{{a.q_out0.name, call.empty(query_sizes, a.input.scalar_type())},
                    {a.kv_cache.name, call.empty_like(a.kv_cache)},
                    {a.q_out1.name, call.empty(rope_sizes, a.input.scalar_type())},
                    {a.kv_cache_rope.name, call.empty_like(a.kv_cache_rope)}};
  if (!call.is_meta()) preprocess(call, a, out);
  return {out.query, out.latents, out.query_rope, out.ropes};
}

void mla_preprocess_out(const Call& call, const args::Preprocess& a) {
  const auto [query_sizes, rope_sizes] = check_preprocess(call, a);
  call.check_like(a.q_out0, query_sizes, a.input.scalar_type());
  call.check_like(a.q_out1, rope_sizes, a.input.scalar_type());
  call.check_like(a.kv_cache_out0, a.kv_cache);
  call.check_like(a.kv_cache_out1, a.kv_cache_rope);
  if (call.is_meta()) return;
  check_writable(call, a.q_out0);
  check_writable(call, a.q_out1);
  check_writable(call, a.kv_cache_out0, a.kv_cache.name);
  check_writable(call, a.kv_cache_out1, a.kv_cache_rope.name);
  preprocess(call, a, {a.q_out0, a.kv_cache_out0, a.q_out1, a.kv_cache_out1});
}

}  // namespace foothill::ops::mla_prolog
