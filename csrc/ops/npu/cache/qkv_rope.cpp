// Splitting a fused projection into query, key and value, rotating the first two, and caching the
// last two.
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <array>

#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/cache/steps.h"
#include "ops/framework/overlap.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/npu/cache/operators.h"

namespace foothill::ops::cache {
namespace {

void check_counts(const Call& call, const Named<at::IntArrayRef>& counts, size_t length) {
  const auto fits = [](int64_t count) { return count >= 0 && count <= INT32_MAX; };
  call.check(counts.size() == length && std::ranges::all_of(counts, fits), kOpsParam, counts.name,
             " must have ", length, " entries from 0 to ", INT32_MAX, ", but got ",
             at::IntArrayRef(counts));
}

// The heads of query, key and value, from a projection that ends in [heads, head_size].
std::array<Tensor, 3> split_heads(const Tensor& heads, int64_t query, int64_t key) {
  return {heads.slice(-2, 0, query), heads.slice(-2, query, query + key),
          heads.slice(-2, query + key)};
}

void check_qkv(const Call& call, const args::QkvRmsNormRopeCache& a) {
  check_counts(call, a.qkv_size, 4);
  check_counts(call, a.head_nums, 3);
  const int64_t batch = a.qkv_size[0];
  const int64_t tokens = batch * a.qkv_size[1];
  const int64_t heads = a.qkv_size[2];
  const int64_t head_size = a.qkv_size[3];
  call.check(a.head_nums[0] + a.head_nums[1] + a.head_nums[2] == heads, kOpsParam,
             "head_nums must add up to the ", heads, " heads of qkv_size, but got ",
             at::IntArrayRef(a.head_nums));
  call.check_shape(a.qkv, {tokens, heads * head_size});
  call.check_shape(a.q_gamma, {head_size});
  call.check_shape(a.k_gamma, {head_size});
  const bool per_sequence = a.cos.dim() == 2 && a.cos.sym_size(0) == batch;
  call.check_shape(a.cos, {per_sequence ? batch : tokens, head_size});
  call.check_like(a.sin, a.cos);
  rotary::check_pairs_up(call, a.cos, "half");
  call.check_shape(a.index, {tokens});
  call.check_like(a.q_out, {tokens, a.head_nums[0] * head_size}, a.qkv.scalar_type());
  check_cache(call, a.k_cache, Paging::kTiled, a.head_nums[1], head_size);
  check_cache(call, a.v_cache, Paging::kTiled, a.head_nums[2], head_size);
  check_same_blocks(call, a.v_cache, a.k_cache, Paging::kTiled);
}

// Returns the sizes of the tokens: [batch] or [batch, sequence].
c10::SymIntArrayRef check_projection(const Call& call, const args::RopeQuantKvcache& a) {
  // Programs match on the card's words.
  call.check(a.x.dim() == 2 || a.x.dim() == 3, kOpsParam, "3D or 2D tensor expected for input x");
  call.check(a.v_cache.dim() == 4, kOpsParam, "4D tensor expected for input cache");
  call.check_shape(a.k_cache, a.v_cache.sym_sizes());
  check_counts(call, a.size_splits, 3);
  const at::IntArrayRef splits = a.size_splits;
  const c10::SymInt head_size = a.v_cache.sym_size(3);
  const c10::SymInt width = a.v_cache.sym_size(2) * head_size;
  call.check(head_size > 0 && splits[0] % head_size == 0 && width == splits[1] &&
                 width == splits[2] && a.x.sym_size(-1) == splits[0] + splits[1] + splits[2],
             kOpsParam, "size_splits must cut the ", a.x.sym_size(-1),
             " columns of x into whole heads, for caches of shape ", a.v_cache.sym_sizes(),
             ", but got ", splits);
  const c10::SymIntArrayRef tokens = a.x.sym_sizes().slice(0, a.x.dim() - 1);
  const c10::SymInt count = a.x.sym_size(0) * (a.x.dim() == 3 ? a.x.sym_size(1) : 1);
  call.check(
      a.cos.dim() >= 2 && a.cos.sym_size(-1) == head_size && a.cos.sym_numel() == count * head_size,
      kOpsParam, "cos must have ", head_size, " values for each of the ", tokens,
      " tokens, but got shape ", a.cos.sym_sizes());
  call.check_like(a.sin, a.cos);
  rotary::check_pairs_up(call, a.cos, "half");
  call.check_shape(a.indices, {tokens[0]});
  call.check(tokens[0] <= a.v_cache.sym_size(0), kOpsParam, "the caches must hold ", tokens[0],
             " sequences, but have shape ", a.v_cache.sym_sizes());
  if (a.x.scalar_type() != at::kInt) return tokens;
  call.check_given(a.weight_scale);
  call.check_shape(a.weight_scale, {a.x.sym_size(-1)});
  if (a.bias.defined()) call.check_shape(a.bias, {a.x.sym_size(-1)});
  call.check(!a.activation_scale.defined() || a.activation_scale.sym_numel() == count, kOpsParam,
             "activation_scale must have a value for each of the ", tokens, " tokens");
  return tokens;
}

// An integer bias belongs to the sums, and another to the scaled values.
Tensor widened_projection(const args::RopeQuantKvcache& a) {
  if (a.x.scalar_type() != at::kInt) return a.x.to(at::kFloat);
  const bool biases_sums = a.bias.defined() && a.bias.scalar_type() == at::kInt;
  Tensor x = (biases_sums ? a.x + a.bias : Tensor(a.x)).to(at::kFloat).mul_(a.weight_scale);
  if (a.activation_scale.defined()) {
    at::DimVector sizes(x.sizes());
    sizes.back() = 1;
    x.mul_(a.activation_scale.reshape(sizes));
  }
  return a.bias.defined() && !biases_sums ? x.add_(a.bias) : x;
}

}  // namespace

ThreeTensors qkv_rms_norm_rope_cache(const Call& call, const args::QkvRmsNormRopeCache& a) {
  check_qkv(call, a);
  const at::ScalarType dtype = a.qkv.scalar_type();
  const int64_t batch = a.qkv_size[0];
  const int64_t head_size = a.qkv_size[3];
  const Storage key_storage{encoding_of(a.k_cache.scalar_type()), a.k_scale, a.k_offset,
                            kernels::Scaling::kDivide};
  const Storage value_storage{encoding_of(a.v_cache.scalar_type()), a.v_scale, a.v_offset,
                              kernels::Scaling::kDivide};
  key_storage.check(call, a.k_cache, dtype, a.head_nums[1], head_size);
  value_storage.check(call, a.v_cache, dtype, a.head_nums[2], head_size);
  std::array<Tensor, 3> results;
  for (size_t i = 0; a.is_output_qkv && i < results.size(); ++i) {
    results[i] = call.empty({batch * a.qkv_size[1], a.head_nums[i] * head_size}, dtype);
  }
  if (call.is_meta()) return std::tuple_cat(results);
  for (const Argument* written : {&a.q_out, &a.k_cache, &a.v_cache}) check_writable(call, *written);
  const PagedCache keys(call, a.k_cache, Paging::kTiled);
  const Indices slots = keys.read_slots(call, a.index);
  if (a.qkv.numel() == 0) return std::tuple_cat(results);

  std::array<Tensor, 3> rows =
      split_heads(a.qkv.to(at::kFloat).reshape(a.qkv_size), a.head_nums[0], a.head_nums[1]);
  const Tensor cos = a.cos.to(at::kFloat).reshape({batch, -1, 1, head_size});
  const Tensor sin = a.sin.to(at::kFloat).reshape(cos.sizes());
  rows[0] = rms_normed(call, rows[0], a.q_gamma, a.epsilon);
  rows[1] = rms_normed(call, rows[1], a.k_gamma, a.epsilon);
  rotary::rotate(rows[0], cos, sin, rows[0], "half");
  rotary::rotate(rows[1], cos, sin, rows[1], "half");
  for (size_t i = 0; a.is_output_qkv && i < results.size(); ++i) {
    results[i].view(rows[i].sizes()).copy_(rows[i]);
  }
  const Tensor key = key_storage.encode(call, rows[1]);
  const Tensor value = value_storage.encode(call, rows[2]);
  a.q_out.copy_(rows[0].view(a.q_out.sizes()));
  keys.write(slots, key);
  PagedCache(call, a.v_cache, Paging::kTiled).write(slots, value);
  return std::tuple_cat(results);
}

ThreeTensors rope_quant_kvcache(const Call& call, const args::RopeQuantKvcache& a) {
  const c10::SymIntArrayRef tokens = check_projection(call, a);
  const c10::SymInt kv_heads = a.v_cache.sym_size(2);
  const c10::SymInt head_size = a.v_cache.sym_size(3);
  const Storage key_storage{encoding_of(a.k_cache.scalar_type()), a.scale_k, a.offset_k};
  const Storage value_storage{encoding_of(a.v_cache.scalar_type()), a.scale_v, a.offset_v};
  const at::ScalarType dtype = a.cos.scalar_type();
  key_storage.check(call, a.k_cache, dtype, kv_heads, head_size);
  value_storage.check(call, a.v_cache, dtype, kv_heads, head_size);
  const auto result = [&](const c10::SymInt& heads, bool wanted) {
    c10::SymDimVector sizes(tokens);
    sizes.append({heads, head_size});
    return wanted ? call.empty(sizes, dtype) : call.empty({0}, dtype);
  };
  const std::array results{result(a.size_splits[0] / head_size, true),
                           result(kv_heads, a.kv_output), result(kv_heads, a.kv_output)};
  if (call.is_meta() || a.x.numel() == 0) return std::tuple_cat(results);
  check_writable(call, a.k_cache);
  check_writable(call, a.v_cache);
  const int64_t batch = a.x.size(0);
  const int64_t length = a.x.dim() == 3 ? a.x.size(1) : 1;
  const int64_t room = a.v_cache.size(1);
  Indices slots = read_indices(call, a.indices, 0, room - length);
  for (int64_t i = 0; i < batch; ++i) slots[i] += i * room;

  const int64_t channels = a.v_cache.size(3);
  const Tensor projection = a.x.scalar_type() == dtype ? Tensor(a.x) : widened_projection(a);
  std::array<Tensor, 3> rows = split_heads(projection.reshape({batch, length, -1, channels}),
                                           results[0].size(-2), a.v_cache.size(2));
  const Tensor cos = a.cos.reshape({batch, length, 1, channels});
  const Tensor sin = a.sin.reshape(cos.sizes());
  rows[0] = rotary::rotated(call, rows[0], cos, sin, "half");
  // The key is quantised before any rounding.
  rows[1] = rotary::rotated(call, rows[1].to(at::kFloat), cos, sin, "half");
  for (size_t i = 0; i < (a.kv_output ? results.size() : 1); ++i) {
    results[i].view(rows[i].sizes()).copy_(rows[i]);
  }
  const Tensor key = key_storage.encode(call, rows[1]);
  const Tensor value = value_storage.encode(call, rows[2]);
  PagedCache::of_windows(a.k_cache, 1, length).write(slots, key);
  PagedCache::of_windows(a.v_cache, 1, length).write(slots, value);
  return std::tuple_cat(results);
}

}  // namespace foothill::ops::cache
