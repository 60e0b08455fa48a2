// Attention in which queries see only the keys that were selected for them. Only those are read.
// All tensors are views as in tokens.h.
#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>

#include "ops/framework/sparse/scores.h"
#include "ops/framework/sparse/tokens.h"

namespace foothill::ops::sparse {

// Some queries of some heads, which share a key head, and the keys that they all see.
struct Selection {
  int64_t sequence = 0;
  int64_t first_query = 0;
  int64_t queries = 1;
  int64_t first_head = 0;
  int64_t heads = 1;
  int64_t key_head = 0;
  Indices keys = {};     // Never empty.
  Indices entries = {};  // For each key, its place in the list that selected it.
};

// For each query and key head, a list of blocks of keys, which -1 ends.
struct BlockLists {
  Argument indices;  // int32 [items, rows, key heads, entries]
  int64_t block_size;
  bool causal;  // The last query is then at the last key, and none sees beyond itself.
};

void for_each_selection(const Call& call, const Tokens& queries, const Tokens& keys,
                        const BlockLists& lists, int64_t group,
                        c10::function_ref<void(const Selection&)> visit);

struct SelectedAttention;

// The gradients of the features, with those of rope appended, as float32 sums.
struct SelectedGradients {
  SelectedGradients(const Call& call, const SelectedAttention& attention);

  Tensor query;
  Tensor key;
  Tensor value;
};

struct SelectedAttention {
  // Each copy along the statistics' last axis gets the same value.
  void attend(const Selection& selection, const Tensor& output, const Softmax& softmax) const;

  void differentiate(const Selection& selection, const Tensor& output, const Softmax& softmax,
                     const Tensor& grad_output, const SelectedGradients& gradients) const;

  // The selection's [queries, heads, features] of a view that is like `query`.
  Tensor part(const Tensor& view, const Selection& selection) const;
  Tensor read_query(const Selection& selection) const;  // [queries * heads, features]
  Tensor read_key(const Selection& selection) const;    // [keys, features]
  TwoTensors read_key_and_value(const Selection& selection) const;
  Softmax read_softmax(const Softmax& softmax, const Selection& selection) const;

  const Tokens& queries;
  const Tokens& keys;
  Tensor query;
  Tensor key;
  Tensor value;
  double scale;
  Tensor query_rope = {};
  Tensor key_rope = {};
  Tensor sinks = {};  // [heads]
  // For a quantised cache: float32 keys and values, from the stored rows of both.
  std::function<TwoTensors(const Tensor&, const Tensor&)> decode = {};
};

// The card keeps statistics as [B, Nkv, S, G], or [Nkv, T, G] if sequences are packed.
c10::SymDimVector statistics_sizes(const Tensor& query, const c10::SymInt& key_heads);

// From that order to a view, and back.
Tensor statistic_by_token(const Tensor& statistic);
Tensor statistic_by_key_head(const Tensor& view, c10::SymIntArrayRef sizes);

}  // namespace foothill::ops::sparse
