// FlashAttention's backward pass, which recomputes each tile of scores. No two jobs add to the same
// gradient, so it needs no atomics and results do not depend on timing.
//
// In one pass, a job is a whole key head: it runs five GEMMs on each tile, and accumulates that
// head's dK and dV in float32. In two passes, seven GEMMs in all, one job owns a tile of dK and dV
// and another a tile of dQ.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/attention/attention.h"
#include "kernels/attention/softmax.h"
#include "kernels/attention/tile.h"
#include "kernels/common/paths.h"
#include "kernels/gemm/matmul.h"

namespace foothill::kernels {
namespace {

constexpr int64_t kMaxSumsOfHead = 2 << 20;  // Floats, for each thread.
constexpr double kCostOfTwoPasses = 7.0 / 5;

struct Job {
  int64_t sequence;
  Range heads;
  Range queries;
  Range keys;
  bool owns_queries;
  bool owns_keys;
};

using MeanGradients = std::array<float, kMaxRowsInTile>;

// The mean of a row's gradients, weighted by its probabilities, is grad_output . output.
MeanGradients mean_gradients(const Attention& a, const AttentionGradients& g,
                             const ScoreTile& tile) {
  const InputMatrix dy = tile.by_query(g.grad_output);
  const InputMatrix y = tile.by_query(g.output);
  MeanGradients means;
  matmul({tile.rows(), 1, a.value_features, 1},
         InputMatrix{dy.data, 0, dy.column_stride, dy.row_stride},
         InputMatrix{y.data, y.column_stride, 0, y.row_stride},
         Epilogue{{{means.data()}, 0, 1, 1}});
  return means;
}

class Backward {
 public:
  Backward(const Attention& a, const AttentionGradients& g, int64_t rows, int64_t owned_keys)
      : a_(a), g_(g), rows_(rows), owned_keys_(owned_keys) {}

  void run(const Job& job) const {
    const int64_t keys = job.owns_keys ? job.keys.size() : 0;
    grad_key_.clear(keys);
    grad_value_.clear(keys);
    for_each_piece(job.heads, 1, [&](Range head) {
      for_each_piece(job.queries, rows_in_tile(a_, a_.sequences[job.sequence]), [&](Range queries) {
        add_queries(job, ScoreTile(a_, job.sequence, head, queries, job.keys));
      });
    });
    if (keys == 0) return;
    const int64_t head = job.heads.begin / (a_.heads / a_.key_heads);
    const int64_t first = a_.sequences[job.sequence].first_key + job.keys.begin;
    write_block({g_.grad_key.from(job.sequence, head, first), a_.scale},
                {0, 0, 0, keys, a_.features}, grad_key_[0], grad_key_.stride());
    write_block({g_.grad_value.from(job.sequence, head, first)}, {0, 0, 0, keys, a_.value_features},
                grad_value_[0], grad_value_.stride());
  }

 private:
  void add_queries(const Job& job, ScoreTile tile) const {
    if (job.owns_queries) grad_query_.clear(tile.rows());
    if (tile.advance()) {
      const MeanGradients means = mean_gradients(a_, g_, tile);
      do {
        add_tile(job, tile, means);
      } while (tile.advance());
    }
    if (!job.owns_queries) return;
    write_block({tile.by_query(g_.grad_query), a_.scale}, {0, 0, 0, tile.rows(), a_.features},
                grad_query_[0], grad_query_.stride());
  }

  void add_tile(const Job& job, const ScoreTile& tile, const MeanGradients& means) const {
    const int64_t rows = tile.rows();
    const int64_t keys = tile.keys().size();
    const int64_t first = tile.sequence().first_key + tile.keys().begin;
    const InputMatrix key = a_.key.floats.from(job.sequence, tile.key_head(), first);
    const InputMatrix value = a_.value.floats.from(job.sequence, tile.key_head(), first);
    const InputMatrix query = tile.by_query(a_.query);
    const InputMatrix dy = tile.by_query(g_.grad_output);

    matmul({1, rows, a_.features, keys}, query, key.transposed(), Epilogue{scores_.output()});
    matmul({1, rows, a_.value_features, keys}, dy, value.transposed(),
           Epilogue{grad_scores_.output()});
    tile.for_each_row(
        [&](int64_t i, const Row& row) { differentiate_row(job, tile, i, row, means[i]); });

    if (job.owns_keys) {
      const int64_t at = tile.keys().begin - job.keys.begin;
      matmul({1, keys, rows, a_.value_features}, scores_.input().transposed(), dy,
             grad_value_.accumulator(at));
      matmul({1, keys, rows, a_.features}, grad_scores_.input().transposed(), query,
             grad_key_.accumulator(at));
    }
    if (job.owns_queries) {
      matmul({1, rows, keys, a_.features}, grad_scores_.input(), key, grad_query_.accumulator());
    }
  }

  // Leaves the probabilities after dropout in `scores_`, and the scores' gradients beside them.
  void differentiate_row(const Job& job, const ScoreTile& tile, int64_t i, const Row& row,
                         float mean) const {
    const RowSoftmax softmax = g_.softmax(row);
    float* scores = scores_[i];
    float* gradients = grad_scores_[i];
    const int64_t count = softmax.sum == 0 ? 0 : tile.mask(row, scores);
    tile.drop(row, gradients, count);
    differentiate_softmax(softmax, tile.pending_scale(), mean, scores, gradients, count);
    if (job.owns_keys) tile.drop(row, scores, count);
    std::fill(scores + count, scores + tile.keys().size(), 0.0F);
    std::fill(gradients + count, gradients + tile.keys().size(), 0.0F);
    if (job.owns_keys && g_.grad_bias && count > 0) {
      const OutputMatrix sums = tile.by_score(g_.grad_bias, row, 0);
      write_block({sums, a_.bias.scale, 1, {sums.data}}, {0, 0, 0, 1, count}, gradients, 0);
    }
  }

  const Attention& a_;
  const AttentionGradients& g_;
  int64_t rows_;
  int64_t owned_keys_;
  FloatRows scores_{rows_, kKeysInTile};
  FloatRows grad_scores_{rows_, kKeysInTile};
  FloatRows grad_query_{rows_, a_.features};
  FloatRows grad_key_{owned_keys_, a_.features};
  FloatRows grad_value_{owned_keys_, a_.value_features};
};

enum class Path { kTwoPass, kOnePass };

// One pass is cheaper, unless dK and dV of a head are too large or the jobs too few for the
// threads.
Path select(const Attention& a, const Sequence& sequence, double work_per_thread) {
  const bool two_pass_pays = sequence.keys * (a.features + a.value_features) > kMaxSumsOfHead ||
                             work_in_head(a, sequence) > kCostOfTwoPasses * work_per_thread;
  return choose_path<Path>({
      {Path::kTwoPass, "attention.backward_two_pass", true, two_pass_pays},
      {Path::kOnePass, "attention.backward_one_pass"},
  });
}

void add_jobs(const Attention& a, int64_t sequence, Path path, std::vector<Job>& jobs) {
  const Range queries{0, a.sequences[sequence].queries};
  const Range keys{0, a.sequences[sequence].keys};
  for_each_piece({0, a.heads}, a.heads / a.key_heads, [&](Range group) {
    if (path == Path::kOnePass) return jobs.push_back({sequence, group, queries, keys, true, true});
    for_each_piece(keys, kKeysInTile, [&](Range some) {
      jobs.push_back({sequence, group, queries, some, false, true});
    });
    for_each_piece(queries, rows_in_tile(a, a.sequences[sequence]),
                   [&](Range some) { jobs.push_back({sequence, group, some, keys, true, false}); });
  });
}

void run_sequences(const Attention& a, const AttentionGradients& g, Range sequences,
                   int64_t workers, const Threads& threads) {
  double work = 0;
  for (int64_t i = sequences.begin; i < sequences.end; ++i) work += work_in_head(a, a.sequences[i]);
  const double fair_share = work * static_cast<double>(a.key_heads) / static_cast<double>(workers);

  std::vector<Job> jobs;
  for (int64_t i = sequences.begin; i < sequences.end; ++i) {
    add_jobs(a, i, select(a, a.sequences[i], fair_share), jobs);
  }
  int64_t rows = 0;
  int64_t keys = 0;
  for (const Job& job : jobs) {
    rows = std::max(rows, std::min(job.queries.size(), kMaxRowsInTile));
    if (job.owns_keys) keys = std::max(keys, job.keys.size());
  }
  // Rows that are not stored reach into the columns of other keys' jobs.
  if (g.grad_bias && a.bias.missing_rows > 0 && std::ssize(jobs) > sequences.size() * a.key_heads) {
    workers = 1;
  }
  share_jobs<Backward>(jobs, workers, threads, a, g, rows, keys);
}

// A sink's value is zero, so its gradient is -probability * mean_gradient.
float sink_gradient(const Attention& a, const AttentionGradients& g, int64_t head) {
  double sum = 0;
  for (int64_t sequence = 0; sequence < std::ssize(a.sequences); ++sequence) {
    for_each_piece({0, a.sequences[sequence].queries}, kRowsInTile, [&](Range queries) {
      const ScoreTile tile(a, sequence, {head, head + 1}, queries, {});
      const MeanGradients means = mean_gradients(a, g, tile);
      for (int64_t i = 0; i < tile.rows(); ++i) {
        const RowSoftmax softmax = g.softmax(tile.row(i));
        if (softmax.sum == 0) continue;
        sum -= std::exp(a.sinks[head] - softmax.largest) / softmax.sum * means[i];
      }
    });
  }
  return static_cast<float>(sum);
}

}  // namespace

void attend_backward(const Attention& a, const AttentionGradients& g, const Threads& threads) {
  const int64_t workers = useful_threads(a, threads);
  const int64_t count = std::ssize(a.sequences);
  // Sequences that share a bias take turns at its gradient.
  const bool in_turn = g.grad_bias && g.grad_bias.matrices.batch_stride == 0;
  for_each_piece({0, count}, in_turn ? 1 : count,
                 [&](Range sequences) { run_sequences(a, g, sequences, workers, threads); });
  if (g.grad_sinks == nullptr) return;
  threads.split(a.heads, divide_up(a.heads, workers), [&](int64_t head, int64_t end) {
    for (; head < end; ++head) g.grad_sinks[head] = sink_gradient(a, g, head);
  });
}

}  // namespace foothill::kernels
