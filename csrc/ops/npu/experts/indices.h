// Tensors of indices, as the host reads and writes them.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/elementwise/gather.h"
#include "ops/framework/buffers.h"
#include "ops/framework/checks.h"

namespace foothill::ops::experts {

using Indices = std::vector<int64_t>;

// The tensor is int32 or int64.
inline Indices read_indices(const Tensor& tensor) {
  const Tensor flat = tensor.contiguous();
  if (flat.scalar_type() == at::kInt) {
    return {flat.const_data_ptr<int32_t>(), flat.const_data_ptr<int32_t>() + flat.numel()};
  }
  return {flat.const_data_ptr<int64_t>(), flat.const_data_ptr<int64_t>() + flat.numel()};
}

// The positions of the keys in rising order, equal keys keeping theirs.
inline Indices stable_order(const Indices& keys) {
  Indices order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t position) { return keys[position]; });
  return order;
}

// `to` is contiguous, and its last axis is as long as that of `from`.
inline void gather_rows(const Tensor& from, const Indices& sources, const Tensor& to) {
  const Tensor rows = from.contiguous();
  kernels::gather_rows(rows.const_data_ptr(), sources, from.size(-1) * from.element_size(),
                       to.mutable_data_ptr(), torch_threads());
}

inline void check_matrix(const Call& call, std::string_view name, const Tensor& tensor) {
  call.check(tensor.dim() == 2, kOpsParam, name, " must be 2-D, but has shape ",
             tensor.sym_sizes());
}

}  // namespace foothill::ops::experts
