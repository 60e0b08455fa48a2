// How npu_grouped_matmul divides its operands into groups.
#pragma once

#include <optional>
#include <vector>

#include "ops/framework/indices.h"

namespace foothill::ops::experts {

enum GroupType : int64_t { kPairs = -1, kByRows = 0, kByDepth = 2 };
enum ListType : int64_t { kTotals = 0, kSizes = 1, kIndexedSizes = 2 };

// A stretch of x's rows, or of its columns for kByDepth, and the weight that multiplies it.
struct Group {
  int64_t weight;
  int64_t begin;
  int64_t size;
};

class Grouping {
 public:
  struct Arguments {
    at::TensorList x;
    at::TensorList weight;
    int64_t split_item;
    int64_t group_type;
    int64_t list_type;
    std::optional<int64_t> entries;  // Of the group list, if there is one.
  };

  Grouping(const Call& call, const Arguments& arguments);

  bool joins_outputs() const { return a_.split_item >= 2; }
  bool by_depth() const { return a_.group_type == kByDepth; }
  bool shares_x() const { return a_.x.size() == 1 && a_.entries.has_value(); }
  // One [G, K, N] tensor holds every group's weight.
  bool stacked() const { return a_.weight[0].dim() == 3; }
  // One [K, N] tensor does, each group taking some of its rows.
  bool shares_weight() const { return by_depth() && shares_x() && a_.weight.size() == 1; }

  int64_t count() const;

  // Checks every number of the group list. Without a list each x is one group.
  std::vector<Group> groups(const std::optional<Indices>& list) const;

 private:
  int64_t extent(const Tensor& x) const;
  Group entry(const Indices& list, int64_t i, int64_t begin) const;
  void check_counts() const;
  void check_ranks() const;
  void check_limits() const;

  const Call& call_;
  Arguments a_;
};

}  // namespace foothill::ops::experts
