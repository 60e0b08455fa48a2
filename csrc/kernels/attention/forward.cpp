// FlashAttention's forward pass: for each tile of queries, loop over tiles of keys with an online
// softmax. Q K^T and P V are GEMMs, or GEMVs straight from the KV cache when decoding.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/attention/attention.h"
#include "kernels/attention/decode.h"
#include "kernels/attention/softmax.h"
#include "kernels/attention/tile.h"
#include "kernels/common/cache.h"
#include "kernels/common/paths.h"
#include "kernels/gemm/matmul.h"
#include "kernels/gemm/microkernel.h"

namespace foothill::kernels {
namespace {

// With up to so many rows for each key head, as in decoding, packing the keys would not pay.
constexpr int64_t kMaxGemvRows = 2 * kMaxGemvM;
// For keys that are visited more than once, or decoded: so many stay in L1.
constexpr int64_t kKeysInShortRun = 32;
// A GEMM packs its queries anew for each run, which takes longer ones to repay.
constexpr int64_t kKeysDecodedForGemm = 256;

struct Job {
  int64_t sequence;
  Range heads;
  Range queries;
  Range keys;
  int64_t key_heads;  // More than one only with GEMV.
  bool uses_gemv;

  int64_t rows() const { return heads.size() * queries.size(); }
};

// Keys of a tile that are evenly spaced in the cache.
struct Run {
  int64_t column;  // In the tile.
  int64_t keys;
  int64_t item;
  int64_t row;
  int64_t row_in_sequence;
  bool shared;
};

class Forward {
 public:
  Forward(const Attention& a, const OutputHeads& output, const SoftmaxWriter& softmax, int64_t rows)
      : a_(a), output_(output), softmax_(softmax), rows_(rows) {}

  void run(const Job& job) {
    ScoreTile tile(a_, job.sequence, job.heads, job.queries, job.keys);
    const InputMatrix query = rows_of(tile, job, a_.query, a_.features, query_);
    const InputMatrix rope = rows_of(tile, job, a_.query_rope, a_.rope_features, query_rope_);
    tile.for_each_row([&](int64_t i, const Row& row) {
      states_[i] = a_.sinks == nullptr ? RowSoftmax{} : RowSoftmax{a_.sinks[row.head], 1};
    });

    weighted_.clear(job.rows());
    while (tile.advance()) {
      find_runs(job, tile);
      multiply_by_keys(job, query, a_.key, a_.features, false);
      if (a_.rope_features > 0) multiply_by_keys(job, rope, a_.key_rope, a_.rope_features, true);
      tile.for_each_row([&](int64_t i, const Row& row) {
        const int64_t count = tile.mask(row, scores_[i]);
        extend_softmax(states_[i], tile.pending_scale(), scores_[i], count, weighted_[i],
                       a_.value_features);
        tile.drop(row, scores_[i], count);
        std::fill(scores_[i] + count, scores_[i] + tile.keys().size(), 0.0F);
      });
      add_values(job);
    }

    normalise_rows(states_.data(), job.rows(), weighted_[0], weighted_.stride(), a_.value_features);
    for (int64_t i = 0; i < job.rows(); i += job.queries.size()) {
      write_block({tile.by_query(output_, i)}, {0, 0, 0, job.queries.size(), a_.value_features},
                  weighted_[i], weighted_.stride());
    }
    if (softmax_) tile.for_each_row([&](int64_t i, const Row& row) { softmax_(row, states_[i]); });
  }

 private:
  // The tile's rows as one matrix: in place if they are evenly spaced and a product will pack them.
  static InputMatrix rows_of(const ScoreTile& tile, const Job& job, const InputHeads& heads,
                             int64_t features, const FloatRows& copy) {
    if (features == 0) return {};
    const int64_t queries = job.queries.size();
    InputMatrix matrix = tile.by_query(heads);
    if (queries == 1) matrix.row_stride = heads.head_stride;
    if (!job.uses_gemv && (queries == 1 || job.heads.size() == 1)) return matrix;
    for (int64_t row = 0; row < job.rows(); row += queries) {
      read_block(tile.by_query(heads, row), {0, 0, 0, queries, features}, copy[row], copy.stride());
    }
    return copy.input();
  }

  int64_t keys_in_run(const Job& job) const {
    if (!job.uses_gemv) return decodes_ ? kKeysDecodedForGemm : kKeysInTile;
    return decodes_ || job.key_heads > 1 || job.rows() > kMaxGemvM ? kKeysInShortRun : kKeysInTile;
  }

  void find_runs(const Job& job, const ScoreTile& tile) {
    const auto [begin, end] = tile.keys();
    const bool shared = begin < a_.shared_keys;
    const int64_t most = keys_in_run(job);
    runs_.clear();
    for (int64_t key = begin; key < end; key += runs_.back().keys) {
      Run run{key - begin, std::min(most, end - key), 0, key, key, shared};
      if (!shared) {
        run.item = job.sequence;
        run.row += tile.sequence().first_key - a_.shared_keys;
        run.row_in_sequence = run.row;
      }
      if (const Pages& pages = a_.pages; pages.table != nullptr) {
        run.item = pages.table[job.sequence * pages.stride + run.row / pages.size];
        run.row %= pages.size;
        run.keys = std::min(run.keys, pages.size - run.row);
      }
      runs_.push_back(run);
    }
  }

  // Calls body(run, its keys or values in one head, the rows that read that head).
  template <class Body>
  void for_each_part(const Job& job, const Cache& cache, int64_t features, const Body& body) const {
    const int64_t first = job.heads.begin / (a_.heads / a_.key_heads);
    const int64_t rows = job.rows() / job.key_heads;
    for (const Run& run : runs_) {
      for (int64_t i = 0; i < job.key_heads; ++i) {
        if (job.key_heads > 1 && &run != &runs_.back() && !cache.is_encoded()) {
          prefetch_share(cache, *(&run + 1), first, i, job.key_heads, features);
        }
        body(run, read(job, cache, run, first + i, features), Range{i * rows, (i + 1) * rows});
      }
    }
  }

  // Heads cross a run in strides that defeat the hardware prefetcher. So each head prefetches
  // some rows of the next run for them all, in the order of memory.
  [[gnu::always_inline]] void prefetch_share(const Cache& cache, const Run& run, int64_t first_head,
                                             int64_t share, int64_t heads, int64_t features) const {
    if (run.shared) return;
    const InputMatrix rows = cache.floats.from(run.item, first_head, run.row);
    const int64_t bytes = heads * features * size_of(rows.data.precision);
    for (int64_t row = run.keys * share / heads, end = run.keys * (share + 1) / heads; row < end;
         ++row) {
      prefetch<kL2>(rows.from(0, row, 0).data.as<char>(), 0, bytes);
    }
  }

  InputMatrix read(const Job& job, const Cache& cache, const Run& run, int64_t head,
                   int64_t features) const {
    if (run.shared) return cache.shared.from(0, head, run.row);
    if (!cache.is_encoded()) return cache.floats.from(run.item, head, run.row);
    const Place place{run.item, head, run.row};
    const Place in_sequence{job.sequence, head, run.row_in_sequence};
    decode_rows({cache, place, cache.scaling.by_sequence ? in_sequence : place, run.keys, features},
                decoded_[0], decoded_.stride());
    return decoded_.input();
  }

  // sums[rows] = left[rows] * right, or += if it accumulates.
  static void multiply(const Job& job, Range rows, int64_t k, int64_t n, const InputMatrix& left,
                       const InputMatrix& right, const OutputMatrix& sums, bool accumulate) {
    if (!job.uses_gemv) {
      return matmul({1, rows.size(), k, n}, left, right,
                    Epilogue{sums, 1, accumulate ? 1.0F : 0.0F, {sums.data, sums.row_stride}});
    }
    // A run can be too short to repay the planning that matmul() does.
    for (int64_t row = rows.begin; row < rows.end; row += kMaxGemvM) {
      gemv({std::min(kMaxGemvM, rows.end - row), k, n,
            left.data.as<float>() + row * left.row_stride, left.row_stride,
            sums.data.as<float>() + row * sums.row_stride, sums.row_stride, accumulate},
           right);
    }
  }

  void multiply_by_keys(const Job& job, const InputMatrix& query, const Cache& cache,
                        int64_t features, bool accumulate) const {
    for_each_part(job, cache, features, [&](const Run& run, const InputMatrix& keys, Range rows) {
      multiply(job, rows, features, run.keys, query, keys.transposed(),
               scores_.output().from(0, 0, run.column), accumulate);
    });
  }

  void add_values(const Job& job) const {
    for_each_part(job, a_.value, a_.value_features,
                  [&](const Run& run, const InputMatrix& values, Range rows) {
                    multiply(job, rows, run.keys, a_.value_features,
                             scores_.input().from(0, 0, run.column), values, weighted_.output(),
                             true);
                  });
  }

  const Attention& a_;
  const OutputHeads& output_;
  const SoftmaxWriter& softmax_;
  int64_t rows_;
  bool decodes_ = a_.key.is_encoded() || a_.value.is_encoded() || a_.key_rope.is_encoded();
  FloatRows scores_{rows_, kKeysInTile + kMaxLanes};  // A run's last vector may start anywhere.
  FloatRows weighted_{rows_, a_.value_features};
  FloatRows query_{rows_, a_.features};
  FloatRows query_rope_{rows_, a_.rope_features};
  FloatRows decoded_{decodes_ ? kKeysDecodedForGemm : 0,
                     std::max({a_.features, a_.value_features, a_.rope_features})};
  std::array<RowSoftmax, kMaxRowsInTile> states_;
  std::vector<Run> runs_;
};

bool has_dense_features(const Attention& a) {
  return std::ranges::all_of(
      std::array{a.key.floats, a.key.shared, a.value.floats, a.value.shared, a.key_rope.floats},
      [](const InputHeads& heads) { return heads.matrices.column_stride == 1; });
}

// Whether each token's heads lie side by side.
bool has_adjacent_heads(const Attention& a) {
  if (a.key.codes) return a.key.codes.head_stride * 8 == a.features * bits_of(a.key.code);
  return a.key.floats.head_stride == a.features && a.value.floats.head_stride == a.value_features &&
         (a.rope_features == 0 || a.key_rope.floats.head_stride == a.rope_features);
}

enum class Path {
  kGemvAcrossHeads,  // One job has several key heads, and so reads a BSND cache in memory order.
  kGemv,
  kGemm,
};

// `together` of the query heads that share a key head would go into one tile.
Path select(const Attention& a, int64_t queries, int64_t together) {
  const bool dense = has_dense_features(a);
  const bool few_rows = together * queries <= kMaxGemvRows;
  const bool whole_groups = together == a.heads / a.key_heads && together * queries <= kRowsInTile;
  return choose_path<Path>({
      {Path::kGemvAcrossHeads, "attention.gemv_across_heads",
       dense && whole_groups && has_adjacent_heads(a), few_rows},
      {Path::kGemv, "attention.gemv", dense, few_rows},
      {Path::kGemm, "attention.gemm"},
  });
}

// Short sequences fill a tile with several heads: those of a group, which then read their keys only
// once, and those of several groups if that lets them read the cache in order.
std::vector<Job> plan(const Attention& a, int64_t workers) {
  const int64_t group = a.heads / a.key_heads;
  const int64_t count = std::ssize(a.sequences);
  const int64_t parts_of_group = divide_up(workers, count * a.key_heads);
  const int64_t parts_of_sequence = workers == 1 ? 1 : divide_up(2 * workers, count);
  std::vector<Job> jobs;
  for (int64_t sequence = 0; sequence < count; ++sequence) {
    const int64_t queries = a.sequences[sequence].queries;
    const Range keys{0, a.sequences[sequence].keys};
    if (queries == 0) continue;
    const int64_t rows = rows_in_tile(a, a.sequences[sequence]);
    const int64_t most = std::max<int64_t>(kRowsInTile / queries, 1);
    // One step of latent attention has 128 heads on one key head, and packs its keys only once.
    const int64_t tiles = divide_up(group, queries == 1 ? kMaxRowsInTile : most);
    const int64_t together = divide_up(group, std::max(tiles, parts_of_group));
    const Path path = select(a, queries, together);
    if (path == Path::kGemvAcrossHeads) {
      const int64_t parts = std::max(divide_up(a.key_heads, most / group), parts_of_sequence);
      for_each_piece({0, a.key_heads}, divide_up(a.key_heads, parts), [&](Range some) {
        jobs.push_back({sequence,
                        {some.begin * group, some.end * group},
                        {0, queries},
                        keys,
                        some.size(),
                        true});
      });
      continue;
    }
    for_each_piece({0, a.heads}, group, [&](Range whole) {
      for_each_piece(whole, together, [&](Range heads) {
        // Under causality the last queries have the most work, which should not come last.
        for (int64_t first = round_up(queries, rows); (first -= rows) >= 0;) {
          jobs.push_back({sequence,
                          heads,
                          {first, std::min(first + rows, queries)},
                          keys,
                          1,
                          path == Path::kGemv});
        }
      });
    });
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
  for (const Job& job : jobs) rows = std::max(rows, job.rows());
  share_jobs<Forward>(jobs, workers, threads, a, output, softmax, rows);
}

}  // namespace foothill::kernels
