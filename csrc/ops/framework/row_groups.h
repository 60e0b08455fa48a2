// Consecutive groups of rows, such as each expert's tokens, as a tensor lists them.
#pragma once

#include "ops/framework/indices.h"

namespace foothill::ops {

class RowGroups {
 public:
  // What the list holds. Only kAllEnds must reach the last row.
  enum Listing { kAllEnds, kEnds, kCounts };

  // Checks the list's shape and dtype, and reads no value. An absent list is one group.
  static c10::SymInt count_in(const Call& call, const Argument& list);

  // Checks every number of the list.
  RowGroups(const Call& call, const Argument& list, int64_t rows, Listing listing);

  int64_t count() const { return std::ssize(ends_); }
  int64_t begin(int64_t group) const { return group == 0 ? 0 : ends_[group - 1]; }
  int64_t end(int64_t group) const { return ends_[group]; }
  int64_t covered_rows() const { return begin(count()); }
  int64_t group_of(int64_t covered_row) const;

  Tensor slice(const Tensor& tensor, int64_t group, int64_t dim = 0) const {
    return tensor.slice(dim, begin(group), end(group));
  }

 private:
  Indices ends_;
};

}  // namespace foothill::ops
