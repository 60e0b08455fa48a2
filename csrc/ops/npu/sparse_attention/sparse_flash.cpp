// DeepSeek's sparse attention: each query sees the keys that an indexer chose for it.
#include <ATen/ops/cat.h>

#include "ops/framework/block_scales.h"
#include "ops/framework/encoding.h"
#include "ops/framework/sparse/selected.h"
#include "ops/npu/sparse_attention/operators.h"

namespace foothill::ops::sparse_attention {
namespace {

using namespace sparse;

struct Sides {
  Sides(const Call& call, const args::SparseFlash& a)
      : queries(call, by_token(a.query, a.layout_query), a.layout_query,
                plain_lengths(call, {call, a.actual_seq_lengths_query}, a.layout_query)),
        keys(call, by_token(a.key, a.layout_kv), a.layout_kv,
             plain_lengths(call, {call, a.actual_seq_lengths_kv}, a.layout_kv), a.block_table) {}

  Tokens queries;
  Tokens keys;
};

void check_lists(const Call& call, const args::SparseFlash& a) {
  const Tensor query = by_token(call, a.query, a.layout_query);
  const Tensor key = by_token(call, a.key, a.layout_kv);
  by_token(call, a.value, a.layout_kv);
  call.check(query.sym_size(2) % key.sym_size(2) == 0, kOpsParam, "the heads of query (",
             query.sym_size(2), ") must be a multiple of those of key (", key.sym_size(2), ")");
  call.check_like(a.value, with_last(a.key, {key.sym_size(2), a.value.sym_size(-1)}),
                  a.key.scalar_type());
  const Argument& lists = a.sparse_indices;
  call.check_shape(lists,
                   with_last(a.query, {key.sym_size(2), lists.dim() > 0 ? lists.sym_size(-1) : 1}));
  if (a.sinks.defined()) call.check_shape(a.sinks, {query.sym_size(2)});
}

void check_float_cache(const Call& call, const args::SparseFlash& a) {
  check_lists(call, a);
  check_group(call, by_token(a.query, a.layout_query), by_token(a.key, a.layout_kv));
  call.check_dtype(a.key, {a.query.scalar_type()});
  call.check_like(a.value, a.key);
  check_ropes(call, a.query, a.key, a.query_rope, a.key_rope);
}

SelectedAttention describe(const args::SparseFlash& a, const Sides& sides) {
  return {sides.queries,
          sides.keys,
          by_token(a.query, a.layout_query),
          by_token(a.key, a.layout_kv),
          by_token(a.value, a.layout_kv),
          a.scale_value,
          by_token(a.query_rope, a.layout_query),
          by_token(a.key_rope, a.layout_kv),
          a.sinks};
}

void for_each_query(const Call& call, const args::SparseFlash& a, const Sides& sides,
                    c10::function_ref<void(const Selection&)> visit) {
  const BlockLists lists{{a.sparse_indices.name, by_token(a.sparse_indices, a.layout_query)},
                         a.sparse_block_size,
                         a.sparse_mode == 3};
  for_each_selection(call, sides.queries, sides.keys, lists, a.query.size(-2) / a.key.size(-2),
                     visit);
}

}  // namespace

ThreeTensors sparse_flash_attention(const Call& call, const args::SparseFlash& a) {
  check_float_cache(call, a);
  const Tensor output = filled(call, a.query.sym_sizes(), a.query.scalar_type());
  const c10::SymDimVector sizes =
      a.return_softmax_lse ? statistics_sizes(a.query, a.key.sym_size(-2)) : c10::SymDimVector{0};
  if (call.is_meta()) return {output, call.empty(sizes, at::kFloat), call.empty(sizes, at::kFloat)};

  const Sides sides(call, a);
  const SelectedAttention attention = describe(a, sides);
  const c10::SymDimVector by_head = with_last(attention.query, {a.query.size(-2), 1});
  const Softmax softmax{filled(call, by_head, at::kFloat, kLowest),
                        filled(call, by_head, at::kFloat)};
  const Tensor view = by_token(output, a.layout_query);
  for_each_query(call, a, sides, [&](const Selection& s) { attention.attend(s, view, softmax); });
  if (!a.return_softmax_lse)
    return {output, call.empty(sizes, at::kFloat), call.empty(sizes, at::kFloat)};
  return {output, statistic_by_key_head(softmax.largest, sizes),
          statistic_by_key_head(softmax.sum, sizes)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> sparse_flash_attention_grad(
    const Call& call, const args::SparseFlash& given) {
  args::SparseFlash a = given;
  a.layout_query = a.layout_kv = a.layout.value_or("BSND");
  a.sparse_mode = a.optional_mode.value_or(3);
  check_float_cache(call, a);
  call.check_like(a.d_out, a.query);
  call.check_like(a.out, a.query);
  call.check(a.softmax_max.dim() != 1, kOpsParam,
             "softmax_max and softmax_sum must come from a call with return_softmax_lse=True");
  call.check_shape(a.softmax_max, statistics_sizes(a.query, a.key.sym_size(-2)));
  call.check_shape(a.softmax_sum, a.softmax_max.sym_sizes());

  Tensor dq;
  Tensor dk;
  Tensor dv;
  if (!call.is_meta()) {
    const Sides sides(call, a);
    const SelectedAttention attention = describe(a, sides);
    const SelectedGradients sums(call, attention);
    const Softmax softmax{statistic_by_token(a.softmax_max), statistic_by_token(a.softmax_sum)};
    const Tensor out = by_token(a.out, a.layout_query);
    const Tensor d_out = by_token(a.d_out, a.layout_query);
    for_each_query(call, a, sides, [&](const Selection& s) {
      attention.differentiate(s, out, softmax, d_out, sums);
    });
    std::tie(dq, dk, dv) = std::tie(sums.query, sums.key, sums.value);
  }
  const auto part = [&](const Tensor& sums, const Tensor& model, bool is_rope) {
    if (!model.defined()) return call.empty({0}, a.query.scalar_type());
    if (call.is_meta()) return call.empty_like(model);
    return result_like(call, sums.narrow(3, is_rope ? a.query.size(-1) : 0, model.size(-1)), model);
  };
  return {part(dq, a.query, false), part(dk, a.key, false), part(dv, a.value, false),
          part(dq, a.query_rope, true), part(dk, a.key_rope, true)};
}

// A row of key is the codes, then the rope features in query's dtype, then a float32 scale for each
// tile of codes. A row of value starts with its codes, which take the same scales.
Tensor kv_quant_sparse_flash_attention(const Call& call, const args::SparseFlash& a) {
  check_lists(call, a);
  const Encoding key_codes = check_codes(call, a.key, "key_dtype", a.key_dtype);
  const Encoding value_codes = check_codes(call, a.value, "value_dtype", a.value_dtype);
  const int64_t all = a.query.sym_size(-1).guard_int(__FILE__, __LINE__);
  call.check(a.rope_head_dim > 0 && a.rope_head_dim < all && a.tile_size > 0 &&
                 (all - a.rope_head_dim) % a.tile_size == 0,
             kOpsParam, "the head size of query (", all, ") must be rope_head_dim (",
             a.rope_head_dim, ") and whole tiles of tile_size (", a.tile_size, ")");
  const int64_t codes = all - a.rope_head_dim;
  const int64_t tiles = codes / a.tile_size;
  const int64_t scales_at = codes + a.rope_head_dim * a.query.element_size();
  call.check(a.key.sym_size(-1) == scales_at + 4 * tiles && a.value.sym_size(-1) >= codes,
             kOpsParam, "a row of key must have ", scales_at + 4 * tiles,
             " bytes, and one of value at least ", codes, ", but got ", a.key.sym_size(-1), " and ",
             a.value.sym_size(-1));
  Tensor output =
      filled(call, with_last(a.query, {a.query.sym_size(-2), codes}), a.query.scalar_type());
  if (call.is_meta()) return output;

  const Sides sides(call, a);
  SelectedAttention attention = describe(a, sides);
  attention.decode = [&](const Tensor& key, const Tensor& value) -> TwoTensors {
    const auto field = [&](int64_t begin, int64_t end, at::ScalarType dtype) {
      const Tensor bytes =
          key.view(at::kByte).slice(1, begin, end).clone(at::MemoryFormat::Contiguous);
      return bytes.view(dtype).to(at::kFloat);
    };
    const Tensor scales = field(scales_at, key.size(1), at::kFloat).unsqueeze(2);
    const auto scaled = [&](const Tensor& rows, const Encoding& encoding) {
      const Tensor values = decoded(call, rows.view(at::kByte).narrow(1, 0, codes), encoding);
      return values.unflatten(1, {tiles, a.tile_size}).mul_(scales).flatten(1);
    };
    return {at::cat({scaled(key, key_codes), field(codes, scales_at, a.query.scalar_type())}, 1),
            scaled(value, value_codes)};
  };
  const Tensor view = by_token(output, a.layout_query);
  for_each_query(call, a, sides, [&](const Selection& s) { attention.attend(s, view, {}); });
  return output;
}

}  // namespace foothill::ops::sparse_attention
