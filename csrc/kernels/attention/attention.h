// softmax(scale * query * key^T + mask) * value, a tile of scores at a time ("flash attention").
// Scores, probabilities and sums all stay in float32.
#pragma once

#include <cstdint>

#include "kernels/matmul/matrix.h"
#include "kernels/threads.h"

namespace foothill::kernels {

// A matrix for each head of each item of a batch.
template <class Void>
struct Heads {
  Matrix<Void> matrices;
  int64_t head_stride = 0;

  Matrix<Void> from(int64_t batch, int64_t head, int64_t row, int64_t column = 0) const {
    Matrix<Void> result = matrices.from(batch, row, column);
    result.data = result.data + head * head_stride;
    return result;
  }
};

using InputHeads = Heads<const void>;
using OutputHeads = Heads<void>;

// No size is 0. Each run of heads / key_heads query heads shares one head of the key and value.
struct Attention {
  int64_t batch;
  int64_t heads;
  int64_t key_heads;
  int64_t queries;
  int64_t keys;
  int64_t features;
  InputHeads query;  // [queries, features]
  InputHeads key;    // [keys, features]
  InputHeads value;  // [keys, features]
  InputHeads mask;   // [queries, keys], or absent.
  float scale;
  bool causal;  // Query i sees keys 0 to i.
};

// `log_sum_exp` is float32, [queries, 1]. A query whose scores are all -infinity gets 0 in both.
void attend(const Attention& attention, const OutputHeads& output, const OutputHeads& log_sum_exp,
            const Threads& threads = {});

struct AttentionGradients {
  InputHeads output;
  InputHeads log_sum_exp;
  InputHeads grad_output;
  OutputHeads grad_query;
  OutputHeads grad_key;
  OutputHeads grad_value;
};

// Each thread keeps one head of grad_key and of grad_value in float32.
void attend_backward(const Attention& attention, const AttentionGradients& gradients,
                     const Threads& threads = {});

}  // namespace foothill::kernels
