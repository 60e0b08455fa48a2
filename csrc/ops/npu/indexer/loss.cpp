// The loss that trains a lightning indexer: the sum over queries of KL(target || softmax(scores)),
// where the target is the main attention's probabilities, averaged over its heads.
#include "ops/npu/indexer/index_scores.h"
#include "ops/npu/indexer/operators.h"

namespace foothill::ops::indexer {
namespace {

constexpr double kLeastProbability = 1e-8;  // In the logarithms.

std::string_view layout_of(const args::IndexerLoss& a) {
  return a.layout.value_or("BSND");
}

IndexInputs check_indexer(const Call& call, const args::IndexerLoss& a) {
  return {call, a.query_index, a.key_index, a.weights, layout_of(a), layout_of(a)};
}

// Padded sequences are full, whatever the lengths say.
Tokens tokens_of(const Call& call, const Tensor& view, const args::IndexerLoss& a,
                 const Named<c10::SymIntArrayRef>& totals) {
  const Lengths lengths = Lengths(totals).differences(call);
  return {call, view, layout_of(a), layout_of(a) == "TND" ? lengths : Lengths(totals.name, {})};
}

// [B, 1, S], or [1, T]
c10::SymDimVector index_statistic_sizes(const Tensor& query_index) {
  c10::SymDimVector sizes = with_last(query_index, {});
  sizes.insert(sizes.end() - 1, 1);
  return sizes;
}

Tensor index_statistic_by_token(const Tensor& statistic) {
  return (statistic.dim() == 2 ? statistic : statistic.squeeze(1)).unsqueeze(2).unsqueeze(3);
}

void check_main_attention(const Call& call, const args::IndexerLoss& a) {
  check_group(call, by_token(call, a.query, layout_of(a)), by_token(call, a.key, layout_of(a)));
  const at::ScalarType dtype = a.query_index.scalar_type();
  call.check_like(a.query, with_last(a.query_index, a.query.sym_sizes().slice(a.query.dim() - 2)),
                  dtype);
  call.check_like(a.key, with_last(a.key_index, a.key.sym_sizes().slice(a.key.dim() - 2)), dtype);
  check_ropes(call, a.query, a.key, a.query_rope, a.key_rope);
  call.check_shape(a.softmax_max, statistics_sizes(a.query, a.key.sym_size(-2)));
  call.check_shape(a.softmax_sum, a.softmax_max.sym_sizes());
}

// One real call of either loss.
struct LossCall {
  LossCall(const Call& call, const args::IndexerLoss& a, const IndexInputs& inputs)
      : queries(tokens_of(call, inputs.query, a, a.actual_seq_qlen)),
        keys(tokens_of(call, inputs.key, a, a.actual_seq_klen)),
        attention{queries,
                  keys,
                  by_token(a.query, layout_of(a)),
                  by_token(a.key, layout_of(a)),
                  Tensor(),
                  a.scale_value,
                  by_token(a.query_rope, layout_of(a)),
                  by_token(a.key_rope, layout_of(a))},
        softmax{statistic_by_token(a.softmax_max), statistic_by_token(a.softmax_sum)} {
    queries.check_count(call, keys);
  }

  // Both are [queries, keys]. Returns the gradient of the indexer's scores.
  Tensor compare(const Tensor& target, const Tensor& predicted) {
    const Tensor ratios =
        target.clamp_min(kLeastProbability).div_(predicted.clamp_min(kLeastProbability));
    loss += ratios.log_().mul_(target).sum().item<double>();
    return predicted.sub(target);
  }

  const Tokens queries;
  const Tokens keys;
  const SelectedAttention attention;
  const Softmax softmax;
  double loss = 0;
};

FourTensors loss_results(const Call& call, const args::IndexerLoss& a, const IndexGradients& sums,
                         double loss) {
  return std::tuple_cat(
      sums.results(call, a.query_index, a.key_index, a.weights),
      std::tuple(call.is_meta() ? call.empty({1}, at::kFloat)
                                : call.empty({1}, at::kFloat).fill_(static_cast<float>(loss))));
}

}  // namespace

TwoTensors dense_lightning_indexer_softmax_lse(const Call& call, const args::IndexerLoss& a) {
  const IndexInputs inputs = check_indexer(call, a);
  const Tensor largest = filled(call, index_statistic_sizes(a.query_index), at::kFloat, kLowest);
  const Tensor sum = filled(call, largest.sym_sizes(), at::kFloat);
  if (call.is_meta()) return {largest, sum};
  const Tokens queries = tokens_of(call, inputs.query, a, a.actual_seq_qlen);
  const Tokens keys = tokens_of(call, inputs.key, a, a.actual_seq_klen);
  queries.check_count(call, keys);
  for (int64_t i = 0; i < queries.count(); ++i) {
    const Tensor key = keys.all(inputs.key, i).squeeze(1).to(at::kFloat);
    for (const QueryBlock& block :
         query_blocks(queries.length(i), keys.length(i), inputs.query.size(2), true)) {
      const auto rows = [&](const Tensor& view) {
        return queries.rows(view, i, block.first, block.count);
      };
      const IndexScores scores(rows(inputs.query), key.narrow(0, 0, block.keys),
                               rows(inputs.weights));
      const Softmax softmax =
          exponentiate(scores.values().masked_fill_(block.hidden(key), kHidden));
      rows(index_statistic_by_token(largest)).squeeze(1).copy_(softmax.largest);
      rows(index_statistic_by_token(sum)).squeeze(1).copy_(softmax.sum);
    }
  }
  return {largest, sum};
}

FourTensors dense_lightning_indexer_grad_kl_loss(const Call& call, const args::IndexerLoss& a) {
  const IndexInputs inputs = check_indexer(call, a);
  check_main_attention(call, a);
  call.check_shape(a.softmax_max_index, index_statistic_sizes(a.query_index));
  call.check_shape(a.softmax_sum_index, a.softmax_max_index.sym_sizes());
  const IndexGradients sums(call, inputs);
  if (call.is_meta()) return loss_results(call, a, sums, 0);

  LossCall c(call, a, inputs);
  const SelectedAttention& main = c.attention;
  const int64_t heads = main.query.size(2);
  const int64_t key_heads = main.key.size(2);
  const Softmax own{index_statistic_by_token(a.softmax_max_index),
                    index_statistic_by_token(a.softmax_sum_index)};
  for (int64_t i = 0; i < c.queries.count(); ++i) {
    const Tensor rope = main.key_rope.defined() ? c.keys.all(main.key_rope, i) : Tensor();
    const Tensor key = with_rope(c.keys.all(main.key, i), rope).permute({1, 2, 0});
    for (const QueryBlock& block :
         query_blocks(c.queries.length(i), c.keys.length(i), heads + inputs.query.size(2), true)) {
      Selection s{i, block.first, block.count, 0, heads, 0, positions_from(0, block.keys)};
      // From [queries * heads, n] to [key heads, queries * group, n].
      const auto by_key_head = [&](const Tensor& rows) {
        return rows.unflatten(0, {block.count, key_heads, -1}).transpose(0, 1).flatten(1, 2);
      };
      const Softmax softmax = main.read_softmax(c.softmax, s);
      const Tensor products = by_key_head(main.read_query(s)).bmm(key.narrow(2, 0, block.keys));
      const Tensor p = to_probabilities(products.mul_(a.scale_value),
                                        {by_key_head(softmax.largest), by_key_head(softmax.sum)});
      const Tensor hidden = block.hidden(p);
      const Tensor target =
          p.unflatten(1, {block.count, -1}).mean(at::IntArrayRef{0, 2}).masked_fill_(hidden, 0);

      s.heads = 1;
      const IndexScores scores = selected_scores(inputs, c.queries, c.keys, s);
      const Tensor predicted =
          to_probabilities(scores.values(), main.read_softmax(own, s)).masked_fill_(hidden, 0);
      sums.add(c.queries, c.keys, s, scores.gradients(c.compare(target, predicted)));
    }
  }
  return loss_results(call, a, sums, c.loss);
}

// Both distributions are over the keys that were selected.
FourTensors sparse_lightning_indexer_grad_kl_loss(const Call& call, const args::IndexerLoss& a) {
  const IndexInputs inputs = check_indexer(call, a);
  check_main_attention(call, a);
  call.check_shape(a.key, with_last(a.key, {1, a.key.sym_size(-1)}));
  const BlockLists lists{
      {a.sparse_indices.name, lists_by_token(call, a.sparse_indices, a.query, layout_of(a))},
      1,
      a.sparse_mode.value_or(3) == 3};
  const IndexGradients sums(call, inputs);
  if (call.is_meta()) return loss_results(call, a, sums, 0);

  LossCall c(call, a, inputs);
  const SelectedAttention& main = c.attention;
  for_each_selection(call, c.queries, c.keys, lists, main.query.size(2), [&](const Selection& s) {
    const Tensor products = main.read_query(s).mm(main.read_key(s).t()).mul_(a.scale_value);
    const Tensor target = to_probabilities(products, main.read_softmax(c.softmax, s)).sum(0, true);
    normalise(target, target.sum());
    const IndexScores scores = selected_scores(inputs, c.queries, c.keys, s);
    sums.add(c.queries, c.keys, s, scores.gradients(c.compare(target, scores.values().softmax(1))));
  });
  return loss_results(call, a, sums, c.loss);
}

}  // namespace foothill::ops::indexer
