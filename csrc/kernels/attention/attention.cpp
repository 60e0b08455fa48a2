#include "kernels/attention/attention.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "kernels/attention/softmax.h"
#include "kernels/matmul/matmul.h"

namespace foothill::kernels {
namespace {

// Enough queries to repay packing the keys, and few enough to skip most of what causality hides.
constexpr int64_t kTileQueries = 96;
constexpr int64_t kTileKeys = 512;
constexpr int64_t kWorkPerThread = 1 << 15;

// Dense float32 rows, padded to whole vectors.
class Rows {
 public:
  Rows(int64_t rows, int64_t columns)
      : stride_(round_up(columns, kMaxLanes) | kMaxLanes),
        size_(rows * stride_),
        data_(allocate_floats(size_)) {}

  float* operator[](int64_t row) const { return data_.get() + row * stride_; }
  int64_t stride() const { return stride_; }
  InputMatrix input(int64_t row = 0) const { return {{(*this)[row]}, stride_}; }
  OutputMatrix output(int64_t row = 0) const { return {{(*this)[row]}, stride_}; }
  Destination accumulator(int64_t row = 0) const { return {output(row), 1, 1, input(row)}; }
  void clear() const { std::fill_n(data_.get(), size_, 0.0F); }

 private:
  int64_t stride_;
  int64_t size_;
  AlignedFloats data_;
};

// Some queries of one head, against some of its keys.
struct Tile {
  int64_t batch;
  int64_t head;
  int64_t key_head;
  int64_t query;
  int64_t queries;
  int64_t key = 0;
  int64_t keys = 0;

  Tile(const Attention& a, int64_t batch, int64_t head, int64_t query)
      : batch(batch),
        head(head),
        key_head(head / (a.heads / a.key_heads)),
        query(query),
        queries(std::min(kTileQueries, a.queries - query)) {}

  // Moves on to the next keys, if these queries see any more.
  bool advance(const Attention& a) {
    key += keys;
    keys = std::min(kTileKeys, (a.causal ? std::min(a.keys, query + queries) : a.keys) - key);
    return keys > 0;
  }

  int64_t visible_keys(const Attention& a, int64_t row) const {
    return a.causal ? std::clamp<int64_t>(query + row + 1 - key, 0, keys) : keys;
  }

  template <class Void>
  Matrix<Void> by_query(const Heads<Void>& heads) const {
    return heads.from(batch, head, query);
  }
  InputMatrix by_key(const InputHeads& heads) const { return heads.from(batch, key_head, key); }
};

void compute_scores(const Attention& a, const Tile& tile, const Rows& scores) {
  const InputMatrix mask = a.mask.matrices.data
                               ? a.mask.from(tile.batch, tile.head, tile.query, tile.key)
                               : InputMatrix{};
  matmul({1, tile.queries, a.features, tile.keys}, tile.by_query(a.query),
         tile.by_key(a.key).transposed(), Destination{scores.output(), a.scale, 1, mask});
}

class Forward {
 public:
  Forward(const Attention& a, const OutputHeads& output, const OutputHeads& log_sum_exp)
      : a_(a), output_(output), log_sum_exp_(log_sum_exp) {}

  int64_t jobs_in_head() const { return divide_up(a_.queries, kTileQueries); }

  void run(int64_t job) const {
    const int64_t head = job / jobs_in_head();
    Tile tile(a_, head / a_.heads, head % a_.heads, job % jobs_in_head() * kTileQueries);
    std::array<RunningSoftmax, kTileQueries> softmax;
    weighted_.clear();
    while (tile.advance(a_)) {
      compute_scores(a_, tile, scores_);
      for (int64_t row = 0; row < tile.queries; ++row) {
        const int64_t visible = tile.visible_keys(a_, row);
        extend_softmax(softmax[row], scores_[row], visible, weighted_[row], a_.features);
        std::fill(scores_[row] + visible, scores_[row] + tile.keys, 0.0F);
      }
      matmul({1, tile.queries, tile.keys, a_.features}, scores_.input(), tile.by_key(a_.value),
             weighted_.accumulator());
    }

    for (int64_t row = 0; row < tile.queries; ++row) {
      const auto [largest, sum] = softmax[row];
      write_block({tile.by_query(output_), sum == 0 ? 0 : 1 / sum}, {0, row, 0, 1, a_.features},
                  weighted_[row], 0);
      *tile.by_query(log_sum_exp_).from(0, row, 0).data.as<float>() =
          sum == 0 ? 0 : largest + std::log(sum);
    }
  }

 private:
  const Attention& a_;
  const OutputHeads& output_;
  const OutputHeads& log_sum_exp_;
  int64_t rows_ = std::min(kTileQueries, a_.queries);
  Rows scores_{rows_, std::min(kTileKeys, a_.keys)};
  Rows weighted_{rows_, a_.features};
};

class Backward {
 public:
  Backward(const Attention& a, const AttentionGradients& g) : a_(a), g_(g) {}

  // A job is one head of the keys, so no two add to the same gradient.
  void run(int64_t job) {
    const int64_t batch = job / a_.key_heads;
    const int64_t key_head = job % a_.key_heads;
    const int64_t group = a_.heads / a_.key_heads;
    grad_key_.clear();
    grad_value_.clear();
    for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      for (int64_t query = 0; query < a_.queries; query += kTileQueries) {
        add_queries(Tile(a_, batch, head, query));
      }
    }
    const Block all{0, 0, 0, a_.keys, a_.features};
    write_block({g_.grad_key.from(batch, key_head, 0), a_.scale}, all, grad_key_[0],
                grad_key_.stride());
    write_block({g_.grad_value.from(batch, key_head, 0)}, all, grad_value_[0],
                grad_value_.stride());
  }

 private:
  void add_queries(Tile tile) {
    // The mean of a row's gradients, weighted by its probabilities, is grad_output . output.
    const InputMatrix dy = tile.by_query(g_.grad_output);
    const InputMatrix y = tile.by_query(g_.output);
    matmul({tile.queries, 1, a_.features, 1},
           InputMatrix{dy.data, 0, dy.column_stride, dy.row_stride},
           InputMatrix{y.data, y.column_stride, 0, y.row_stride},
           Destination{{{mean_gradients_.data()}, 0, 1, 1}});

    grad_query_.clear();
    while (tile.advance(a_)) add_tile(tile);
    write_block({tile.by_query(g_.grad_query), a_.scale}, {0, 0, 0, tile.queries, a_.features},
                grad_query_[0], grad_query_.stride());
  }

  void add_tile(const Tile& tile) const {
    const InputMatrix dy = tile.by_query(g_.grad_output);
    compute_scores(a_, tile, scores_);
    matmul({1, tile.queries, a_.features, tile.keys}, dy, tile.by_key(a_.value).transposed(),
           Destination{grad_scores_.output()});
    for (int64_t row = 0; row < tile.queries; ++row) {
      const int64_t visible = tile.visible_keys(a_, row);
      differentiate_softmax(*tile.by_query(g_.log_sum_exp).from(0, row, 0).data.as<float>(),
                            mean_gradients_[row], scores_[row], grad_scores_[row], visible);
      std::fill(scores_[row] + visible, scores_[row] + tile.keys, 0.0F);
      std::fill(grad_scores_[row] + visible, grad_scores_[row] + tile.keys, 0.0F);
    }
    const MatmulShape by_key{1, tile.keys, tile.queries, a_.features};
    matmul(by_key, scores_.input().transposed(), dy, grad_value_.accumulator(tile.key));
    matmul(by_key, grad_scores_.input().transposed(), tile.by_query(a_.query),
           grad_key_.accumulator(tile.key));
    matmul({1, tile.queries, tile.keys, a_.features}, grad_scores_.input(), tile.by_key(a_.key),
           grad_query_.accumulator());
  }

  const Attention& a_;
  const AttentionGradients& g_;
  int64_t rows_ = std::min(kTileQueries, a_.queries);
  Rows scores_{rows_, std::min(kTileKeys, a_.keys)};
  Rows grad_scores_{rows_, std::min(kTileKeys, a_.keys)};
  Rows grad_query_{rows_, a_.features};
  Rows grad_key_{a_.keys, a_.features};
  Rows grad_value_{a_.keys, a_.features};
  std::array<float, kTileQueries> mean_gradients_{};
};

// Causal jobs differ in size, so threads take them as they come free. No result depends on which.
template <class Worker, class... Arguments>
void share_jobs(int64_t jobs, const Threads& threads, const Attention& a,
                const Arguments&... arguments) {
  const int64_t work = a.batch * a.heads * a.queries * a.keys * a.features;
  std::atomic<int64_t> next = 0;
  threads.run(std::min(jobs, threads.parts(work, kWorkPerThread)), [&](int64_t /*part*/) {
    Worker worker(a, arguments...);
    for (int64_t job = next++; job < jobs; job = next++) worker.run(job);
  });
}

}  // namespace

void attend(const Attention& a, const OutputHeads& output, const OutputHeads& log_sum_exp,
            const Threads& threads) {
  share_jobs<Forward>(a.batch * a.heads * divide_up(a.queries, kTileQueries), threads, a, output,
                      log_sum_exp);
}

void attend_backward(const Attention& a, const AttentionGradients& gradients,
                     const Threads& threads) {
  share_jobs<Backward>(a.batch * a.key_heads, threads, a, gradients);
}

}  // namespace foothill::kernels
