// What the forward and backward passes share: tiles of the score matrix, the skipping of masked
// ones, and the scheduling of jobs. Private to this folder.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/attention/attention.h"

namespace foothill::kernels {

// Enough queries to repay packing the keys, and few enough to skip most of what causality hides.
inline constexpr int64_t kRowsInTile = 96;
inline constexpr int64_t kMaxRowsInTile = 2 * kRowsInTile;
inline constexpr int64_t kKeysInTile = 512;

// Dense float32 rows, padded to whole vectors.
class FloatRows {
 public:
  FloatRows(int64_t rows, int64_t columns)
      : stride_(round_up(columns, kMaxLanes) | kMaxLanes), data_(allocate_floats(rows * stride_)) {}

  float* operator[](int64_t row) const { return data_.get() + row * stride_; }
  int64_t stride() const { return stride_; }
  InputMatrix input(int64_t row = 0) const { return {{(*this)[row]}, stride_}; }
  OutputMatrix output(int64_t row = 0) const { return {{(*this)[row]}, stride_}; }
  Epilogue accumulator(int64_t row = 0) const { return {output(row), 1, 1, input(row)}; }
  void clear(int64_t rows) const { std::fill_n(data_.get(), rows * stride_, 0.0F); }

 private:
  int64_t stride_;
  AlignedFloats data_;
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

template <class Body>
void for_each_piece(Range range, int64_t size, const Body& body) {
  for (int64_t first = range.begin; first < range.end; first += size) {
    body(Range{first, std::min(first + size, range.end)});
  }
}

// Tiles are taller, which saves packing, where that would waste few scores outside the band.
inline int64_t rows_in_tile(const Attention& a, const Sequence& sequence) {
  const Band& band = sequence.band;
  const bool is_full = !a.excluded && band.high >= sequence.keys && band.low <= -sequence.queries;
  const bool is_wide = std::min(sequence.keys, band.high - band.low) >= 8 * kMaxRowsInTile;
  return is_full || is_wide ? kMaxRowsInTile : kRowsInTile;
}

// Some queries of some heads, against some of their keys. Rows run head by head.
class ScoreTile {
 public:
  // Starts before the first of `keys` that these queries can see.
  ScoreTile(const Attention& a, int64_t sequence, Range heads, Range queries, Range keys);

  // Moves on to the next keys of which any is visible, if there are more.
  bool advance();

  int64_t rows() const { return heads_.size() * queries_.size(); }
  Row row(int64_t index) const {
    return {index_, heads_.begin + index / queries_.size(),
            queries_.begin + index % queries_.size()};
  }
  // Calls body(index, row).
  template <class Body>
  void for_each_row(const Body& body) const {
    int64_t index = 0;
    for (int64_t head = heads_.begin; head < heads_.end; ++head) {
      for (int64_t query = queries_.begin; query < queries_.end; ++query) {
        body(index++, Row{index_, head, query});
      }
    }
  }
  Range keys() const { return keys_; }
  int64_t key_head() const { return heads_.begin / (a_.heads / a_.key_heads); }
  const Sequence& sequence() const { return sequence_; }

  // From this row to the last of its head.
  template <class Void>
  Matrix<Void> by_query(const Heads<Void>& heads, int64_t index = 0) const {
    const Row r = row(index);
    return heads.from(index_, r.head, sequence_.first_query + r.query);
  }

  // The row's part of the bias or of its gradient, from the tile's key `column`.
  template <class Void>
  Matrix<Void> by_score(const Heads<Void>& heads, const Row& r, int64_t column) const {
    const int64_t stored = mask_row(r) - a_.bias.missing_rows;
    return heads.from(index_, r.head, std::max<int64_t>(stored, 0),
                      mask_column() + column - std::min<int64_t>(stored, 0));
  }

  // Turns products into scores, but for a factor of pending_scale(). Excluded ones are -infinity.
  // Returns the count up to the last that the band contains; the later ones are left as they are.
  int64_t mask(const Row& r, float* scores) const;
  float pending_scale() const { return scales_later() ? a_.scale : 1; }

  // Zeroes the dropped among a row's first `count` values, and scales up the others.
  void drop(const Row& r, float* values, int64_t count) const;

 private:
  int64_t mask_row(const Row& r) const {
    return r.query + sequence_.first_mask_row + (a_.packed ? 0 : sequence_.first_query);
  }
  int64_t mask_column() const {
    return keys_.begin + (a_.packed || keys_.begin < a_.shared_keys ? 0 : sequence_.first_key);
  }
  const uint8_t* excluded(const Row& r) const {
    return a_.excluded.row(index_, r.head, mask_row(r)) + mask_column();
  }
  Range unmasked_keys() const;
  Range visible(const Row& r) const;  // The columns that the band contains.
  // A positive scale keeps -infinity as it is, so without a bias it needs no pass of its own.
  bool scales_later() const { return !a_.bias.values && a_.scale > 0; }

  const Attention& a_;
  int64_t index_;
  const Sequence& sequence_;
  Range heads_;
  Range queries_;
  Range keys_;
  Range remaining_;
};

// Multiply-adds in the two products of one head, were all of its scores needed.
inline double work_in_head(const Attention& a, const Sequence& sequence) {
  return static_cast<double>(sequence.queries) * static_cast<double>(sequence.keys) *
         static_cast<double>(a.features + a.value_features);
}

// How many threads the whole call can keep busy.
int64_t useful_threads(const Attention& a, const Threads& threads);

// Jobs differ in size, so threads take them as they come free. No result depends on which. Small
// ones go in batches, because neighbouring jobs touch neighbouring memory.
template <class Worker, class Job, class... Arguments>
void share_jobs(const std::vector<Job>& jobs, int64_t workers, const Threads& threads,
                const Arguments&... arguments) {
  constexpr int64_t kBatchesForEach = 32;
  const auto work_in = [](const Job& job) {
    return job.heads.size() * job.queries.size() * (job.keys.size() + kMaxLanes);
  };
  int64_t work = 0;
  for (const Job& job : jobs) work += work_in(job);
  std::vector<Range> batches;
  for (int64_t i = 0, room = 0; i < std::ssize(jobs); room -= work_in(jobs[i++])) {
    if (work_in(jobs[i]) >= room) {
      batches.push_back({i, i});
      room = work / (workers * kBatchesForEach);
    }
    ++batches.back().end;
  }

  std::atomic<size_t> next = 0;
  threads.run(std::min<int64_t>(std::ssize(batches), workers), [&](int64_t /*part*/) {
    Worker worker(arguments...);
    for (size_t batch = next++; batch < batches.size(); batch = next++) {
      for (int64_t i = batches[batch].begin; i < batches[batch].end; ++i) worker.run(jobs[i]);
    }
  });
}

}  // namespace foothill::kernels
