// The largest, the smallest and all values in order, along one dimension. They cannot overflow, but
// a comparison is arithmetic.
#include "ops/npu/reduction/operators.h"

namespace foothill::ops::reduction {

TwoTensors max_dim(const Call& call, const args::MaxDim& a) {
  call.require_arithmetic(a.self.scalar_type());
  const auto [values, indices] = a.self.max(a.dim, a.keepdim);
  return {values, indices.to(at::kInt)};
}

TwoTensors min_dim(const Call& call, const args::MinDim& a) {
  call.require_arithmetic(a.self.scalar_type());
  const auto [values, indices] = a.self.min(a.dim, a.keepdim);
  return {values, indices.to(at::kInt)};
}

Tensor sort_v2(const Call& call, const args::SortV2& a) {
  call.require_arithmetic(a.self.scalar_type());
  return std::get<0>(a.self.sort(a.dim, a.descending)).contiguous();
}

}  // namespace foothill::ops::reduction
