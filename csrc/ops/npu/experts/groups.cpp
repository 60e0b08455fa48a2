#include "ops/npu/experts/groups.h"

#include <c10/util/accumulate.h>

#include "chips/rules/experts.h"

namespace foothill::ops::experts {

Grouping::Grouping(const Call& call, const Arguments& arguments) : call_(call), a_(arguments) {
  check_counts();
  check_ranks();
  check_limits();
}

int64_t Grouping::count() const {
  if (stacked()) return a_.weight[0].sym_size(0).guard_int(__FILE__, __LINE__);
  return shares_weight() ? a_.entries.value_or(1) : std::ssize(a_.weight);
}

std::vector<Group> Grouping::groups(const std::optional<Indices>& list) const {
  std::vector<Group> groups;
  int64_t begin = 0;
  for (int64_t i = 0; i < a_.entries.value_or(count()); ++i) {
    const Group group = list ? entry(*list, i, begin) : Group{i, begin, extent(a_.x[i])};
    if (!shares_x()) {
      call_.check(group.size == extent(a_.x[i]), kOpsValue, "group_list gives group ", i,
                  " the size ", group.size, ", but x[", i, "] has shape ", a_.x[i].sym_sizes());
    }
    groups.push_back(group);
    begin += group.size;
  }
  return groups;
}

int64_t Grouping::extent(const Tensor& x) const {
  if (by_depth()) return x.size(-1);
  return c10::multiply_integers(x.sizes().begin(), x.sizes().end() - 1);
}

Group Grouping::entry(const Indices& list, int64_t i, int64_t begin) const {
  const bool indexed = a_.list_type == kIndexedSizes;
  const int64_t weight = indexed ? list[2 * i] : i;
  const int64_t value = indexed ? list[2 * i + 1] : list[i];
  call_.check(weight >= 0 && weight < count(), kOpsValue, "group_list names group ", weight,
              ", but there are ", count());
  const int64_t least = a_.list_type == kTotals ? begin : 0;
  call_.check(value >= least, kOpsValue, "group_list must hold ",
              a_.list_type == kTotals ? "running totals that never fall" : "sizes, none negative",
              ", but entry ", i, " is ", value);
  const int64_t size = value - least;
  if (shares_x()) {
    const c10::SymInt room = a_.x[0].sym_size(by_depth() ? 1 : 0);
    call_.check(size <= room - begin, kOpsValue, "group_list must stay within the ", room,
                by_depth() ? " columns" : " rows", " of x, but entry ", i, " (", value,
                ") goes beyond them");
  }
  return {weight, begin, size};
}

void Grouping::check_counts() const {
  call_.check(a_.split_item >= 0 && a_.split_item <= 3, kOpsParam,
              "split_item must be from 0 to 3, but got ", a_.split_item);
  call_.check(shares_x() || a_.x.size() == a_.weight.size(), kOpsParam,
              "x must be one tensor with a group_list, or one for each of the ", a_.weight.size(),
              " weights, but got ", a_.x.size());
  if (!a_.entries) return;
  if (a_.list_type == kIndexedSizes) {
    return call_.check(
        shares_x() && joins_outputs() && !by_depth(), kOpsParam,
        "group_list_type 2 needs one x, group_type 0 and split_item 2 or 3, but got ", a_.x.size(),
        ", ", a_.group_type, " and ", a_.split_item);
  }
  call_.check(*a_.entries == count() && count() > 0, kOpsParam,
              "group_list must have an entry for each of the ", count(), " groups, but has ",
              *a_.entries);
  call_.check(joins_outputs() || (a_.x.size() == 1 && count() == std::ssize(a_.weight)), kOpsParam,
              "with split_item ", a_.split_item,
              " a group_list needs one x and an entry for each weight, but got ", a_.x.size(),
              " x, ", a_.weight.size(), " weights and ", *a_.entries, " entries");
}

void Grouping::check_ranks() const {
  const bool may_stack = shares_x() && a_.weight.size() == 1 && !by_depth();
  for (const Tensor& weight : a_.weight) {
    call_.check(weight.dim() == 2 || (may_stack && weight.dim() == 3), kOpsParam,
                "each weight must be 2-D, or one [G, K, N] beside one x and a group_list, but one "
                "has shape ",
                weight.sym_sizes());
  }
  const bool may_batch = !a_.entries && !joins_outputs() && !by_depth();
  for (const Tensor& x : a_.x) {
    call_.check(may_batch ? x.dim() >= 2 : x.dim() == 2, kOpsParam, "each x must ",
                may_batch ? "have at least 2 dimensions" : "be 2-D", ", but one has shape ",
                x.sym_sizes());
  }
}

void Grouping::check_limits() const {
  const int64_t most = a_.weight.size() == 1 ? 1024 : 128;
  call_.refuse_unless(count() <= most, chips::rules::kGroupedMatmulGroups, count());
}

}  // namespace foothill::ops::experts
