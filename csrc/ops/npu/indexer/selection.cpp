// The lightning indexer, which chooses the keys of sparse attention, and its gradient.
#include <algorithm>

#include "ops/framework/block_scales.h"
#include "ops/framework/encoding.h"
#include "ops/npu/indexer/index_scores.h"
#include "ops/npu/indexer/operators.h"

namespace foothill::ops::indexer {
namespace {

// Turns rows of the query or of the key into floats, given a way to take the same rows of a view.
using RowReader = c10::function_ref<Tensor(const Tensor&)>;
using Decoder = c10::function_ref<Tensor(RowReader)>;

// Entries beyond the keys that a query sees are -1, and their values -infinity.
TwoTensors select_keys(const Call& call, const args::Indexer& a, const IndexInputs& inputs,
                       Decoder read_query, Decoder read_key) {
  call.check(a.sparse_count > 0, kOpsParam, "sparse count should be greater than 0, but now is ",
             a.sparse_count);
  const c10::SymDimVector sizes = with_last(a.query, {1, a.sparse_count});
  const at::ScalarType dtype = a.query.scalar_type();
  const Tensor indices = filled(call, sizes, at::kInt, -1);
  const Tensor values =
      a.return_value ? filled(call, sizes, dtype, kHidden) : call.empty({0}, dtype);
  if (call.is_meta()) return {indices, values};

  const Tokens queries(call, inputs.query, a.layout_query,
                       plain_lengths(call, {call, a.actual_seq_lengths_query}, a.layout_query));
  const Tokens keys(call, inputs.key, a.layout_key,
                    plain_lengths(call, {call, a.actual_seq_lengths_key}, a.layout_key),
                    a.block_table);
  queries.check_count(call, keys);
  for (int64_t i = 0; i < queries.count(); ++i) {
    const Tensor key = read_key([&](const Tensor& view) { return keys.all(view, i); }).squeeze(1);
    for (const QueryBlock& block : query_blocks(queries.length(i), keys.length(i),
                                                inputs.query.size(2), a.sparse_mode == 3)) {
      const auto rows = [&](const Tensor& view) {
        return queries.rows(view, i, block.first, block.count);
      };
      const IndexScores scores(read_query(rows), key.narrow(0, 0, block.keys),
                               rows(inputs.weights));
      const Tensor hidden = block.hidden(key);
      const auto [best, places] =
          highest(scores.values().masked_fill_(hidden, kHidden), a.sparse_count);
      const auto store = [&](const Tensor& result, const Tensor& entries) {
        rows(by_token(result, a.layout_query))
            .squeeze(1)
            .narrow(1, 0, entries.size(1))
            .copy_(entries);
      };
      store(indices, places.masked_fill(hidden.narrow(1, 0, places.size(1)), -1));
      if (a.return_value) store(values, best);
    }
  }
  return {indices, values};
}

}  // namespace

TwoTensors lightning_indexer(const Call& call, const args::Indexer& a) {
  const IndexInputs inputs(call, a.query, a.key, a.weights, a.layout_query, a.layout_key);
  return select_keys(
      call, a, inputs, [&](RowReader rows) { return rows(inputs.query); },
      [&](RowReader rows) { return rows(inputs.key).to(at::kFloat); });
}

Tensor quant_lightning_indexer(const Call& call, const args::Indexer& a) {
  const IndexInputs inputs(call, a.query, a.key, a.weights, a.layout_query, a.layout_key);
  const Encoding query_codes = check_codes(call, a.query, "query_dtype", a.query_dtype);
  const Encoding key_codes = check_codes(call, a.key, "key_dtype", a.key_dtype);
  call.check_shape(a.query_dequant_scale, a.weights.sym_sizes());
  call.check_shape(a.key_dequant_scale, with_last(a.key, {1}));
  const Tensor query_scales = by_token(a.query_dequant_scale.unsqueeze(-1), a.layout_query);
  const Tensor key_scales = by_token(a.key_dequant_scale.unsqueeze(-1), a.layout_key);
  return std::get<0>(select_keys(
      call, a, inputs,
      [&](RowReader rows) {
        return decoded(call, rows(inputs.query), query_codes).mul_(rows(query_scales));
      },
      [&](RowReader rows) {
        return decoded(call, rows(inputs.key), key_codes).mul_(rows(key_scales));
      }));
}

ThreeTensors lightning_indexer_grad(const Call& call, const args::LightningIndexerGrad& a) {
  const std::string_view layout = a.layout.value_or("BSND");
  const IndexInputs inputs(call, a.query, a.key, a.weights, layout, layout);
  const Tensor indices = lists_by_token(call, a.sparse_indices, a.query, layout);
  const Tensor dy = lists_by_token(call, a.dy, a.query, layout);
  call.check(dy.sym_size(3) == indices.sym_size(3), kOpsParam,
             "dy must have the shape of sparse_indices, ", a.sparse_indices.sym_sizes(),
             ", but got ", a.dy.sym_sizes());
  const IndexGradients sums(call, inputs);
  if (!call.is_meta()) {
    const Tokens queries(call, inputs.query, layout,
                         plain_lengths(call, {call, a.actual_seq_lengths_query}, layout));
    const Tokens keys(call, inputs.key, layout,
                      plain_lengths(call, {call, a.actual_seq_lengths_key}, layout));
    const BlockLists lists{{a.sparse_indices.name, indices}, 1, a.sparse_mode == 3};
    for_each_selection(call, queries, keys, lists, 1, [&](const Selection& s) {
      const Tensor entries = call.empty({std::ssize(s.entries)}, at::kLong);
      std::ranges::copy(s.entries, entries.mutable_data_ptr<int64_t>());
      const Tensor gradient =
          queries.rows(dy, s.sequence, s.first_query, 1)[0].index_select(1, entries).to(at::kFloat);
      sums.add(queries, keys, s, selected_scores(inputs, queries, keys, s).gradients(gradient));
    });
  }
  return sums.results(call, a.query, a.key, a.weights);
}

}  // namespace foothill::ops::indexer
