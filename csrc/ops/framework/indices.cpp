#include "ops/framework/indices.h"

#include <algorithm>
#include <numeric>
#include "ops/framework/bounds.h"

namespace foothill::ops {

Indices read_indices(const Tensor& tensor) {
  const Tensor flat = tensor.contiguous();
  if (flat.scalar_type() == at::kInt) {
    return {flat.const_data_ptr<int32_t>(), flat.const_data_ptr<int32_t>() + flat.numel()};
  }
  return {flat.const_data_ptr<int64_t>(), flat.const_data_ptr<int64_t>() + flat.numel()};
}

Indices read_indices(const Call& call, const Argument& tensor, int64_t least, int64_t most) {
  Indices indices = read_indices(tensor);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    check_entry(call, tensor.name, indices, i, least, most);
  }
  return indices;
}

Indices stable_order(const Indices& keys) {
  Indices order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t position) { return keys[position]; });
  return order;
}

}  // namespace foothill::ops
