#include "ops/framework/row_groups.h"

#include <algorithm>
#include "ops/framework/bounds.h"

namespace foothill::ops {

c10::SymInt RowGroups::count_in(const Call& call, const Argument& list) {
  if (!list.defined()) return 1;
  call.check_dtype(list, {at::kInt, at::kLong});
  check_vector(call, list);
  return list.sym_size(0);
}

RowGroups::RowGroups(const Call& call, const Argument& list, int64_t rows, Listing listing)
    : ends_(list.defined() ? read_indices(list) : Indices{rows}) {
  int64_t begin = 0;
  for (int64_t& end : ends_) {
    if (listing == kCounts) {
      call.check(end >= 0 && end <= rows - begin, kOpsValue, list.name,
                 " must hold counts that add up to at most the number of rows (", rows,
                 "), but has ", end, " after a sum of ", begin);
      end += begin;
    }
    call.check(end >= begin, kOpsValue, list.name, " must not fall, but goes from ", begin, " to ",
               end);
    begin = end;
  }
  call.check(listing == kAllEnds ? begin == rows : begin <= rows, kOpsValue, list.name,
             listing == kAllEnds ? " must end at" : " must not pass", " the number of rows (", rows,
             "), but ends at ", begin);
}

int64_t RowGroups::group_of(int64_t covered_row) const {
  return std::ranges::upper_bound(ends_, covered_row) - ends_.begin();
}

}  // namespace foothill::ops
