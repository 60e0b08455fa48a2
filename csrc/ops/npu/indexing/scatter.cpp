#include <ATen/MemoryOverlap.h>
#include <ATen/core/List.h>

#include <algorithm>

#include "chips/rules/small_operators.h"
#include "ops/framework/indices.h"
#include "ops/npu/indexing/operators.h"

namespace foothill::ops::indexing {
namespace {

// The rows of `indices` that no later row repeats, but for those that hold -1. Fails if any other
// index is out of range.
Indices last_writers(const Call& call, const Tensor& self, const Tensor& indices) {
  const Indices values = read_indices(indices);
  const int64_t axes = indices.size(-1);
  constexpr int64_t kSkipped = -1;
  Indices slices(values.size() / axes);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t size = self.size(i % axes);
    call.check(values[i] >= kSkipped && values[i] < size, kOpsValue, "index ", values[i],
               " is out of range for dimension ", i % axes, " of size ", size);
    int64_t& slice = slices[i / axes];
    if (values[i] == kSkipped) slice = kSkipped;
    if (slice != kSkipped && self.numel() != 0) slice = slice * size + values[i];
  }
  Indices order = stable_order(slices);
  const size_t skipped = std::erase_if(order, [&](int64_t row) { return slices[row] == kSkipped; });
  call.refuse_unless(skipped == 0, chips::rules::kScatterNdUpdatePadding);
  const auto kept = std::unique(order.rbegin(), order.rend(),
                                [&](int64_t a, int64_t b) { return slices[a] == slices[b]; });
  order.erase(order.begin(), kept.base());
  return order;
}

}  // namespace

void scatter_nd_update_in_place(const Call& call, const args::ScatterNdUpdateInPlace& a) {
  const c10::SymIntArrayRef shape = a.indices.sym_sizes();
  call.check(shape.size() >= 2 && shape.back() >= 1 && shape.back() <= a.self.dim(), kOpsParam,
             "indices must have at least 2 dimensions, the last from 1 to self's ", a.self.dim(),
             ", but has shape ", shape);
  c10::SymDimVector sizes(shape.begin(), shape.end() - 1);
  sizes.append(a.self.sym_sizes().begin() + shape.back().guard_int(__FILE__, __LINE__),
               a.self.sym_sizes().end());
  call.check_like(a.updates, sizes, a.self.scalar_type());
  if (call.is_meta()) return;
  call.check(at::has_internal_overlap(a.self) != at::MemOverlap::Yes, kOpsParam,
             "self must not overlap itself, but has strides ", a.self.strides());

  const Indices writers = last_writers(call, a.self, a.indices);
  const Tensor rows = call.empty({std::ssize(writers)}, at::kLong);
  std::ranges::copy(writers, rows.mutable_data_ptr<int64_t>());
  // These are copies, so either argument may be a view of self.
  c10::List<OptionalTensor> subscripts;
  for (const Tensor& column : a.indices.flatten(0, -2).index_select(0, rows).unbind(1)) {
    subscripts.emplace_back(column);
  }
  a.self.index_put_(subscripts, a.updates.flatten(0, a.indices.dim() - 2).index_select(0, rows));
}

}  // namespace foothill::ops::indexing
