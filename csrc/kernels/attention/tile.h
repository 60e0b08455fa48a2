// What the forward and backward passes share: tiles of scores, and which of their keys count.
// Private to this folder.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/attention/attention.h"

namespace foothill::kernels {

// Enough queries to repay packing the keys, and few enough to skip most of what causality hides.
inline constexpr int64_t kRowsInTile = 96;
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
  Destination accumulator(int64_t row = 0) const { return {output(row), 1, 1, input(row)}; }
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

// Some queries of heads that share their keys, against some of those keys. Rows run head by head.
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

  // The columns of a row that its band contains.
  Range visible(const Row& r) const;

  // Adds the bias, and sets excluded scores to -infinity. Returns the count of scores up to the
  // last that is visible; the later ones are left as they are.
  int64_t mask(const Row& r, float* scores) const;

  // Zeroes the dropped among a row's first `count` values, and scales up the others.
  void drop(const Row& r, float* values, int64_t count) const;

 private:
  int64_t mask_row(const Row& r) const { return r.query + (a_.packed ? 0 : sequence_.first_query); }
  int64_t mask_column() const {
    return keys_.begin + (a_.packed || keys_.begin < a_.shared_keys ? 0 : sequence_.first_key);
  }
  const uint8_t* excluded(const Row& r) const {
    return a_.excluded.row(index_, r.head, mask_row(r)) + mask_column();
  }
  Range unmasked_keys() const;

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

// Jobs differ in size, so threads take them as they come free. No result depends on which.
template <class Worker, class Job, class... Arguments>
void share_jobs(const std::vector<Job>& jobs, int64_t workers, const Threads& threads,
                const Arguments&... arguments) {
  std::atomic<size_t> next = 0;
  threads.run(std::min<int64_t>(std::ssize(jobs), workers), [&](int64_t /*part*/) {
    Worker worker(arguments...);
    for (size_t job = next++; job < jobs.size(); job = next++) worker.run(jobs[job]);
  });
}

}  // namespace foothill::kernels
