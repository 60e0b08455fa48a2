// The lightning indexer's score of a key: the sum over heads of weight * relu(query . key).
#pragma once

#include "ops/framework/sparse/selected.h"

namespace foothill::ops::indexer {

using namespace sparse;

// Checked views of an indexer's inputs, as in tokens.h. There is one key head.
struct IndexInputs {
  IndexInputs(const Call& call, const Argument& query, const Argument& key, const Argument& weights,
              std::string_view layout, std::string_view key_layout);

  Tensor query;
  Tensor key;
  Tensor weights;  // With one feature.
};

// Consecutive queries of a sequence, and how many keys the last of them sees.
struct QueryBlock {
  // True for the keys that a query does not see, as [count, keys].
  Tensor hidden(const Tensor& like) const;

  int64_t first;
  int64_t count;
  int64_t keys;
  bool causal;
};

// All the queries of a sequence that see a key, in blocks that have few enough scores.
std::vector<QueryBlock> query_blocks(int64_t queries, int64_t keys, int64_t heads, bool causal);

// Of a block, in float32.
class IndexScores {
 public:
  // From [queries, heads, features], [keys, features] and [queries, heads, 1].
  IndexScores(const Tensor& query, const Tensor& key, const Tensor& weights);

  Tensor values() const;  // [queries, keys]

  // The gradients of those three, given that of values().
  ThreeTensors gradients(const Tensor& gradient) const;

 private:
  Tensor query_;
  Tensor key_;
  Tensor weights_;
  Tensor activations_;  // [queries, heads, keys]
};

// Float32 sums for the gradients of an indexer's inputs.
class IndexGradients {
 public:
  IndexGradients(const Call& call, const IndexInputs& inputs);

  void add(const Tokens& queries, const Tokens& keys, const Selection& selection,
           const ThreeTensors& gradients) const;

  ThreeTensors results(const Call& call, const Tensor& query, const Tensor& key,
                       const Tensor& weights) const;

 private:
  Tensor query_;
  Tensor key_;
  Tensor weights_;
};

// Of one query, for the keys that were selected for it.
IndexScores selected_scores(const IndexInputs& inputs, const Tokens& queries, const Tokens& keys,
                            const Selection& selection);

// A view of a tensor with a list for each query, which may lack the axis of its one key head.
Tensor lists_by_token(const Call& call, const Argument& lists, const Tensor& query,
                      std::string_view layout);

}  // namespace foothill::ops::indexer
