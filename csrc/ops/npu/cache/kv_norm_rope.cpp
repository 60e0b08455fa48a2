// npu_kv_rmsnorm_rope_cache: the keys of latent attention, from their projection into the caches.
#include <utility>

#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/cache/steps.h"
#include "ops/framework/overlap.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/npu/cache/operators.h"

namespace foothill::ops::cache {
namespace {

using KvArguments = args::KvRmsnormRopeCache;

// Of the rows for k_cache and for ckv_cache, as [batch, heads, tokens, channels].
std::pair<c10::SymDimVector, c10::SymDimVector> check_kv(const Call& call, const KvArguments& a) {
  // Programs match on the card's words.
  call.check(a.kv.dim() == 4, kOpsParam, "4D tensor expected for input kv");
  call.check(a.gamma.dim() == 1, kOpsParam, "1D tensor expected for input gamma");
  call.check(a.cos.dim() == 4, kOpsParam, "4D tensor expected for input cos");
  const auto rows_of = [&](const c10::SymInt& channels) {
    return c10::SymDimVector{a.kv.sym_size(0), a.kv.sym_size(1), a.kv.sym_size(2), channels};
  };
  const c10::SymInt normed = a.gamma.sym_size(0);
  const c10::SymInt turned = a.cos.sym_size(3);
  rotary::check_angles(call, a.cos, a.sin, rows_of(turned));
  if (!a.v.defined()) {
    call.check_shape(a.kv, rows_of(normed + turned));
    return {rows_of(turned), rows_of(normed)};
  }
  call.check_shape(a.kv, rows_of(normed));
  call.check(turned <= normed, kOpsParam, "cos must have at most the ", normed,
             " channels of kv, but has ", turned);
  call.check_like(a.v, rows_of(a.v.dim() == 4 ? a.v.sym_size(3) : 0), a.kv.scalar_type());
  return {rows_of(normed), rows_of(a.v.sym_size(3))};
}

Paging paging_named(std::string_view mode) {
  return mode.ends_with("NZ") ? Paging::kRetiled : Paging::kPlain;
}

void check_kv_cache(const Call& call, const KvArguments& a, const Argument& cache,
                    const Storage& storage, c10::SymIntArrayRef rows) {
  if (a.cache_mode == "Norm") {
    call.check(cache.dim() == 4, kOpsParam, cache.name, " must have 4 dimensions, but got shape ",
               cache.sym_sizes());
    call.check_shape(cache, {rows[0], rows[1], a.k_cache.sym_size(2), rows[3]});
  } else {
    check_cache(call, cache, paging_named(a.cache_mode), rows[1], rows[3]);
    check_same_blocks(call, cache, a.k_cache, Paging::kPlain);
  }
  storage.check(call, cache, a.kv.scalar_type(), rows[1], rows[3]);
}

PagedCache open_kv_cache(const Call& call, const KvArguments& a, const Argument& cache) {
  check_writable(call, cache);
  if (a.cache_mode == "Norm") return {cache, 2};
  return {call, cache, paging_named(a.cache_mode)};
}

Indices kv_slots(const Call& call, const KvArguments& a, const PagedCache& cache) {
  const int64_t batch = a.kv.size(0);
  const int64_t tokens = a.kv.size(2);
  if (a.cache_mode.starts_with("PA_BLK")) {
    Indices blocks = cache.read_slots(call, a.index);
    for (int64_t& block : blocks) block = block < 0 ? -1 : block / cache.block_size();
    return cache.slots_in_blocks(call, a.index, blocks, Indices(tokens == 0 ? 0 : batch, tokens));
  }
  call.check(a.index.numel() == batch * tokens, kOpsParam, "index must have an entry for each of ",
             batch * tokens, " tokens, but got shape ", a.index.sizes());
  if (a.cache_mode != "Norm") return cache.read_slots(call, a.index);
  Indices slots = read_indices(call, a.index, -1, cache.block_size() - 1);
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    if (slots[i] >= 0) slots[i] += i / tokens * cache.block_size();
  }
  return slots;
}

TwoTensors kv_rows(const Call& call, const KvArguments& a) {
  // A value that meets two steps is not rounded between them.
  const bool wide = a.v.defined() || a.k_rope_scale.defined() || a.c_kv_scale.defined();
  const Tensor kv = wide ? a.kv.to(at::kFloat) : Tensor(a.kv);
  const int64_t turned = a.cos.size(3);
  const auto turn = [&](const Tensor& x) {
    return rotary::rotated(call, x, a.cos, a.sin, rotary::kInterleaveHalf);
  };
  if (!a.v.defined()) {
    const int64_t normed = a.gamma.size(0);
    return {turn(kv.narrow(3, normed, turned)),
            rms_normed(call, kv.narrow(3, 0, normed), a.gamma, a.epsilon)};
  }
  const Tensor key = rms_normed(call, kv, a.gamma, a.epsilon);
  const Tensor head = key.narrow(3, 0, turned);
  head.copy_(turn(head));
  return {key, a.v.clone(at::MemoryFormat::Contiguous)};
}

}  // namespace

TwoTensors kv_rmsnorm_rope_cache(const Call& call, const KvArguments& a) {
  const auto [key_sizes, value_sizes] = check_kv(call, a);
  const Storage key_storage{encoding_in(call, a.k_cache, "k_cache_dtype", a.k_cache_dtype),
                            a.k_rope_scale, a.k_rope_offset};
  const Storage value_storage{encoding_in(call, a.ckv_cache, "ckv_cache_dtype", a.ckv_cache_dtype),
                              a.c_kv_scale, a.c_kv_offset};
  check_kv_cache(call, a, a.k_cache, key_storage, key_sizes);
  check_kv_cache(call, a, a.ckv_cache, value_storage, value_sizes);
  const at::ScalarType dtype = a.kv.scalar_type();
  if (call.is_meta()) return {call.empty(key_sizes, dtype), call.empty(value_sizes, dtype)};

  const PagedCache keys = open_kv_cache(call, a, a.k_cache);
  const PagedCache values = open_kv_cache(call, a, a.ckv_cache);
  const auto [key, value] = kv_rows(call, a);
  const Indices slots = kv_slots(call, a, keys);
  const Tensor stored_key = key_storage.encode(call, key.transpose(1, 2));
  const Tensor stored_value = value_storage.encode(call, value.transpose(1, 2));
  const auto result = [&](const Tensor& rows) {
    return a.is_output_kv ? rows.to(dtype) : call.empty(rows.sizes(), dtype).zero_();
  };
  TwoTensors results{result(key), result(value)};
  keys.write(slots, stored_key);
  values.write(slots, stored_value);
  return results;
}

}  // namespace foothill::ops::cache
