// softmax(scale * query * key^T + bias) * value, a tile of scores at a time ("flash attention").
// Scores, probabilities and sums all stay in float32.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "kernels/common/threads.h"
#include "kernels/gemm/matrix.h"
#include "kernels/quantize/codes.h"

namespace foothill::kernels {

// A matrix for each head of each item of a batch.
template <class Void>
struct Heads {
  Matrix<Void> matrices;
  int64_t head_stride = 0;

  explicit operator bool() const { return static_cast<bool>(matrices.data); }

  Matrix<Void> from(int64_t batch, int64_t head, int64_t row, int64_t column = 0) const {
    Matrix<Void> result = matrices.from(batch, row, column);
    result.data = result.data + head * head_stride;
    return result;
  }
};

using InputHeads = Heads<const void>;
using OutputHeads = Heads<void>;

// The same for bytes, whose rows are contiguous.
struct ByteHeads {
  const uint8_t* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;

  explicit operator bool() const { return data != nullptr; }

  const uint8_t* row(int64_t batch, int64_t head, int64_t index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

// Query i sees key j if low <= j - i <= high. Keys below `prefix` are exempt from the upper bound.
struct Band {
  static constexpr int64_t kUnbounded = int64_t{1} << 60;  // Lengths can be added to it.

  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;
  int64_t prefix = 0;

  int64_t begin(int64_t query) const { return query + low; }
  int64_t end(int64_t query) const { return std::max(query + high + 1, prefix); }
};

// One item of the batch. Either length may be 0. Rows outside it are neither read nor written.
struct Sequence {
  int64_t queries = 0;
  int64_t keys = 0;  // The shared ones included.
  int64_t first_query = 0;
  int64_t first_key = 0;
  Band band = {};
  int64_t first_score = 0;     // Dropout counts scores by sequence, head, query and key.
  int64_t first_mask_row = 0;  // Added to the rows of the bias and the mask.
};

// A row's features may lie in strips of `size`, as in FRACTAL_NZ. That is a multiple of kMaxLanes.
struct Strips {
  int64_t size = 0;    // 0 if rows are whole.
  int64_t stride = 0;  // In floats, or in bytes of codes.
};

// Codes stand for (code + offset) * scale. Both are float32 [keys, groups] with a column stride of
// 0 or 1, and either may be absent.
struct CacheScaling {
  InputHeads scales = {};
  InputHeads offsets = {};
  int64_t group = 1;         // Features that share a column: 1, or a multiple of kMaxLanes.
  bool by_sequence = false;  // Their rows are a sequence's keys, even though the codes are paged.
};

// Keys or values, as floats or as codes.
struct Cache {
  InputHeads floats = {};
  InputHeads shared = {};  // The rows that precede every sequence's own.
  ByteHeads codes = {};
  Code code = Code::kInt8;
  CacheScaling scaling = {};
  Strips strips = {};

  // Such rows must be decoded before a product can read them.
  bool is_encoded() const { return codes || strips.size != 0; }
};

// Key j of sequence b is row j % size of item table[b * stride + j / size] of the cache.
struct Pages {
  const int32_t* table = nullptr;
  int64_t stride = 0;
  int64_t size = 0;
};

struct Bias {
  InputHeads values = {};  // [queries, keys]
  float scale = 1;
  // So many first rows are not stored. They continue the first stored row along its diagonals.
  int64_t missing_rows = 0;
};

// Score n is kept if bit n % 8 of bits[n / 8] is set or, without bits, by a hash of n and the seed.
struct Dropout {
  float keep = 1;
  uint64_t seed = 0;
  uint64_t offset = 0;
  const uint8_t* bits = nullptr;
};

// Each run of heads / key_heads query heads shares one head of the key and value.
struct Attention {
  int64_t heads;
  int64_t key_heads;
  int64_t features;
  int64_t value_features;
  std::vector<Sequence> sequences;
  InputHeads query;  // [queries, features]
  Cache key;         // [keys, features]
  Cache value;       // [keys, value_features]
  float scale;
  Bias bias = {};
  ByteHeads excluded = {};  // [queries, keys]; any byte but 0 excludes.
  // The bias and the mask are indexed from each sequence's start, not by the rows of its tensors.
  bool packed = false;
  const float* sinks = nullptr;  // For each head, one more score, whose value is zero.
  Dropout dropout = {};

  // These have no backward, and neither have codes or strips.
  int64_t shared_keys = 0;
  Pages pages = {};
  int64_t rope_features = 0;  // Further features of the query and key, stored apart.
  InputHeads query_rope = {};
  Cache key_rope = {};
};

// One query of one head. `query` counts from the start of the sequence.
struct Row {
  int64_t sequence;
  int64_t head;
  int64_t query;
};

// The probability of a score is exp(score - largest) / sum. If `sum` is 0, no key is visible.
struct RowSoftmax {
  float largest = -std::numeric_limits<float>::infinity();
  float sum = 0;
};

// Operators store these in many ways, so they pass through callbacks, on several threads at once.
using SoftmaxWriter = std::function<void(const Row&, RowSoftmax)>;
using SoftmaxReader = std::function<RowSoftmax(const Row&)>;

// A query that sees no key gets zeros. `softmax` may be empty.
void attend(const Attention& attention, const OutputHeads& output, const SoftmaxWriter& softmax,
            const Threads& threads = {});

// `output` and `softmax` may cover more keys than this call has, as in ring attention.
struct AttentionGradients {
  InputHeads output;
  SoftmaxReader softmax;
  InputHeads grad_output;
  OutputHeads grad_query;
  OutputHeads grad_key;
  OutputHeads grad_value;
  OutputHeads grad_bias = {};  // Float32 in contiguous rows, which are added to.
  float* grad_sinks = nullptr;
};

void attend_backward(const Attention& attention, const AttentionGradients& gradients,
                     const Threads& threads = {});

}  // namespace foothill::kernels
