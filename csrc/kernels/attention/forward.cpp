#include <algorithm>
#include <array>

#include "kernels/attention/attention.h"
#include "kernels/attention/softmax.h"
#include "kernels/attention/tile.h"
#include "kernels/matmul/matmul.h"

namespace foothill::kernels {
namespace {

constexpr int64_t kKeysDecodedTogether = 64;  // As floats they stay in L1.

struct Job {
  int64_t sequence;
  Range heads;
  Range queries;
};

// Keys of a tile that are evenly spaced in the cache.
struct Run {
  int64_t column;  // In the tile.
  int64_t keys;
  int64_t item;
  int64_t head;
  int64_t row;
  bool shared;
};

class Forward {
 public:
  Forward(const Attention& a, const OutputHeads& output, const SoftmaxWriter& softmax, int64_t rows)
      : a_(a), output_(output), softmax_(softmax), rows_(rows) {}

  void run(const Job& job) const {
    ScoreTile tile(a_, job.sequence, job.heads, job.queries, {0, a_.sequences[job.sequence].keys});
    const InputMatrix query = rows_of(tile, job, a_.query, a_.features, query_);
    const InputMatrix rope = rows_of(tile, job, a_.query_rope, a_.rope_features, query_rope_);
    const int64_t rows = tile.rows();
    std::array<RowSoftmax, kRowsInTile> softmax;
    for (int64_t i = 0; i < rows && a_.sinks != nullptr; ++i) {
      softmax[i] = {a_.sinks[tile.row(i).head], 1};
    }

    weighted_.clear(rows);
    while (tile.advance()) {
      for_each_run(tile, [&](const Run& run) { add_scores(run, rows, query, rope); });
      for (int64_t i = 0; i < rows; ++i) {
        const Row row = tile.row(i);
        const int64_t count = tile.mask(row, scores_[i]);
        extend_softmax(softmax[i], scores_[i], count, weighted_[i], a_.value_features);
        tile.drop(row, scores_[i], count);
        std::fill(scores_[i] + count, scores_[i] + tile.keys().size(), 0.0F);
      }
      for_each_run(tile, [&](const Run& run) {
        matmul({1, rows, run.keys, a_.value_features}, scores_.input().from(0, 0, run.column),
               read(a_.value, run, a_.value_features), weighted_.accumulator());
      });
    }

    for (int64_t i = 0; i < rows; ++i) {
      const float sum = softmax[i].sum;
      write_block({tile.by_query(output_, i), sum == 0 ? 0 : 1 / sum},
                  {0, 0, 0, 1, a_.value_features}, weighted_[i], 0);
      if (softmax_) softmax_(tile.row(i), softmax[i]);
    }
  }

 private:
  // The tile's rows as one matrix. They are copied only if they are not evenly spaced.
  static InputMatrix rows_of(const ScoreTile& tile, const Job& job, const InputHeads& heads,
                             int64_t features, const FloatRows& copy) {
    if (features == 0) return {};
    const int64_t queries = job.queries.size();
    InputMatrix matrix = tile.by_query(heads);
    if (queries == 1) matrix.row_stride = heads.head_stride;
    if (queries == 1 || job.heads.size() == 1) return matrix;
    for (int64_t row = 0; row < tile.rows(); row += queries) {
      read_block(tile.by_query(heads, row), {0, 0, 0, queries, features}, copy[row], copy.stride());
    }
    return copy.input();
  }

  template <class Body>
  void for_each_run(const ScoreTile& tile, const Body& body) const {
    const auto [begin, end] = tile.keys();
    const int64_t sequence = tile.row(0).sequence;
    const int64_t head = tile.key_head();
    if (begin < a_.shared_keys) return body(Run{0, end - begin, 0, head, begin, true});
    const int64_t longest = a_.key.codes ? kKeysDecodedTogether : kKeysInTile;
    for (int64_t key = begin; key < end;) {
      const int64_t row = tile.sequence().first_key + key - a_.shared_keys;
      Run run{key - begin, std::min(longest, end - key), sequence, head, row, false};
      if (const Pages& pages = a_.pages; pages.table != nullptr) {
        run.item = pages.table[sequence * pages.stride + row / pages.size];
        run.row = row % pages.size;
        run.keys = std::min(run.keys, pages.size - run.row);
      }
      body(run);
      key += run.keys;
    }
  }

  InputMatrix read(const Cache& cache, const Run& run, int64_t features) const {
    if (run.shared) return cache.shared.from(0, run.head, run.row);
    if (!cache.codes) return cache.floats.from(run.item, run.head, run.row);
    decode_rows({cache.codes.row(run.item, run.head, run.row), cache.codes.row_stride, run.keys,
                 features, cache.scales + run.head * features, cache.offsets + run.head * features},
                decoded_[0], decoded_.stride());
    return decoded_.input();
  }

  void add_scores(const Run& run, int64_t rows, const InputMatrix& query,
                  const InputMatrix& rope) const {
    const OutputMatrix scores = scores_.output().from(0, 0, run.column);
    matmul({1, rows, a_.features, run.keys}, query, read(a_.key, run, a_.features).transposed(),
           Destination{scores, a_.scale});
    if (a_.rope_features == 0) return;
    matmul({1, rows, a_.rope_features, run.keys}, rope,
           a_.key_rope.from(run.item, run.head, run.row).transposed(),
           Destination{scores, a_.scale, 1, scores_.input().from(0, 0, run.column)});
  }

  const Attention& a_;
  const OutputHeads& output_;
  const SoftmaxWriter& softmax_;
  int64_t rows_;
  FloatRows scores_{rows_, kKeysInTile};
  FloatRows weighted_{rows_, a_.value_features};
  FloatRows query_{rows_, a_.features};
  FloatRows query_rope_{rows_, a_.rope_features};
  FloatRows decoded_{a_.key.codes ? kKeysDecodedTogether : 0,
                     std::max(a_.features, a_.value_features)};
};

// Short sequences fill a tile with several heads of a group, which then read their keys only once.
std::vector<Job> plan(const Attention& a, int64_t workers) {
  const int64_t group = a.heads / a.key_heads;
  const int64_t parts_of_group = divide_up(workers, std::ssize(a.sequences) * a.key_heads);
  std::vector<Job> jobs;
  for (int64_t sequence = 0; sequence < std::ssize(a.sequences); ++sequence) {
    const int64_t queries = a.sequences[sequence].queries;
    if (queries == 0) continue;
    const int64_t most = std::max<int64_t>(kRowsInTile / queries, 1);
    const int64_t together = divide_up(group, std::max(divide_up(group, most), parts_of_group));
    for (int64_t head = 0; head < a.heads;) {
      const Range heads{head, std::min(head + together, round_up(head + 1, group))};
      // Under causality the last queries have the most work, which should not come last.
      for (int64_t first = round_up(queries, kRowsInTile); (first -= kRowsInTile) >= 0;) {
        jobs.push_back({sequence, heads, {first, std::min(first + kRowsInTile, queries)}});
      }
      head = heads.end;
    }
  }
  return jobs;
}

}  // namespace

void attend(const Attention& a, const OutputHeads& output, const SoftmaxWriter& softmax,
            const Threads& threads) {
  if (a.sequences.empty()) return;
  const int64_t workers = useful_threads(a, threads);
  const std::vector<Job> jobs = plan(a, workers);
  int64_t rows = 0;
  for (const Job& job : jobs) rows = std::max(rows, job.heads.size() * job.queries.size());
  share_jobs<Forward>(jobs, workers, threads, a, output, softmax, rows);
}

}  // namespace foothill::kernels
