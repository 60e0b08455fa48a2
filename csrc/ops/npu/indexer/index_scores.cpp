#include "ops/npu/indexer/index_scores.h"

#include <ATen/ops/ones.h>

#include <algorithm>

namespace foothill::ops::indexer {

IndexInputs::IndexInputs(const Call& call, const Argument& query, const Argument& key,
                         const Argument& weights, std::string_view layout,
                         std::string_view key_layout)
    : query(by_token(call, query, layout)), key(by_token(call, key, key_layout)) {
  call.check_like(key, with_last(key, {1, query.sym_size(-1)}), query.scalar_type());
  call.check_shape(weights, with_last(query, {query.sym_size(-2)}));
  this->weights = by_token(weights.unsqueeze(-1), layout);
}

Tensor QueryBlock::hidden(const Tensor& like) const {
  return at::ones({count, keys}, like.options().dtype(at::kBool))
      .triu_(causal ? keys - count + 1 : keys);
}

std::vector<QueryBlock> query_blocks(int64_t queries, int64_t keys, int64_t heads, bool causal) {
  std::vector<QueryBlock> blocks;
  if (keys == 0) return blocks;
  const int64_t step = queries_in_block(heads * keys);
  const int64_t begin = causal ? std::max<int64_t>(queries - keys, 0) : 0;
  for (int64_t first = begin; first < queries; first += step) {
    const int64_t count = std::min(step, queries - first);
    blocks.push_back({first, count, causal ? keys - queries + first + count : keys, causal});
  }
  return blocks;
}

IndexScores::IndexScores(const Tensor& query, const Tensor& key, const Tensor& weights)
    : query_(query.to(at::kFloat).contiguous()),
      key_(key.to(at::kFloat)),
      weights_(weights.to(at::kFloat)),
      activations_(query_.matmul(key_.t()).relu_()) {}

Tensor IndexScores::values() const {
  return weights_.mT().bmm(activations_).squeeze(1);
}

ThreeTensors IndexScores::gradients(const Tensor& gradient) const {
  const Tensor by_product = weights_.mul(gradient.unsqueeze(1)).masked_fill_(activations_.eq(0), 0);
  return {by_product.matmul(key_), by_product.flatten(0, 1).t().mm(query_.flatten(0, 1)),
          activations_.bmm(gradient.unsqueeze(2))};
}

IndexGradients::IndexGradients(const Call& call, const IndexInputs& inputs)
    : query_(filled(call, inputs.query.sym_sizes(), at::kFloat)),
      key_(filled(call, inputs.key.sym_sizes(), at::kFloat)),
      weights_(filled(call, inputs.weights.sym_sizes(), at::kFloat)) {}

void IndexGradients::add(const Tokens& queries, const Tokens& keys, const Selection& s,
                         const ThreeTensors& gradients) const {
  const auto& [query, key, weights] = gradients;
  queries.rows(query_, s.sequence, s.first_query, s.queries).copy_(query);
  queries.rows(weights_, s.sequence, s.first_query, s.queries).copy_(weights);
  keys.add_to(key_, s.sequence, s.keys, 0, key);
}

ThreeTensors IndexGradients::results(const Call& call, const Tensor& query, const Tensor& key,
                                     const Tensor& weights) const {
  return {result_like(call, query_, query), result_like(call, key_, key),
          result_like(call, weights_, weights)};
}

IndexScores selected_scores(const IndexInputs& inputs, const Tokens& queries, const Tokens& keys,
                            const Selection& s) {
  return {queries.rows(inputs.query, s.sequence, s.first_query, s.queries),
          keys.gather(inputs.key, s.sequence, s.keys).squeeze(1),
          queries.rows(inputs.weights, s.sequence, s.first_query, s.queries)};
}

Tensor lists_by_token(const Call& call, const Argument& lists, const Tensor& query,
                      std::string_view layout) {
  const c10::SymInt entries = lists.dim() > 0 ? lists.sym_size(-1) : 1;
  const bool has_head = lists.dim() == query.dim();
  call.check_shape(lists, has_head ? with_last(query, {1, entries}) : with_last(query, {entries}));
  return by_token(has_head ? Tensor(lists) : lists.unsqueeze(-2), layout);
}

}  // namespace foothill::ops::indexer
