// sum and mean over adjacent dimensions of contiguous floats, as norms and the gradients of
// broadcasts take them.
#include <ATen/core/Tensor.h>
#include <ATen/ops/mean_ops.h>
#include <ATen/ops/sum_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <bitset>
#include <optional>

#include "dispatch/direct.h"
#include "kernels/reduce/sum.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

using at::Tensor;

// PyTorch's kernel lets threads share one sum, and has a better order for a few long columns.
bool is_better_delegated(const kernels::AxisShape& shape, int64_t elements) {
  if (elements < kernels::Loop::kSharedElements) return false;
  return shape.length > 8192 || (shape.inner == 1 ? shape.length : shape.inner) < 16;
}

template <bool kAverages>
Tensor sum_over(const Tensor& self, at::OptionalIntArrayRef dim, bool keepdim,
                std::optional<at::ScalarType> dtype) {
  if (!is_bare(self) || !is_kernel_float(self.scalar_type()) || !self.is_contiguous() ||
      dtype.value_or(self.scalar_type()) != self.scalar_type() || !dim || dim->empty()) {
    return {};
  }
  const int64_t rank = self.dim();
  std::bitset<kernels::Loop::kMostAxes> summed;
  if (rank > std::ssize(summed)) return {};
  for (const int64_t axis : *dim) {
    if (axis < -rank || axis >= rank) return {};
    summed.set(axis < 0 ? axis + rank : axis);
  }
  if (summed.count() != dim->size()) return {};

  kernels::AxisShape shape{1, 1, 1};
  c10::DimVector sizes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = self.sizes()[axis];
    if (summed[axis] && size != 1 && shape.inner != 1) return {};
    (summed[axis] ? shape.length : shape.length == 1 ? shape.outer : shape.inner) *= size;
    if (keepdim || !summed[axis]) sizes.push_back(summed[axis] ? 1 : size);
  }
  if (shape.length == 1) std::swap(shape.outer, shape.inner);
  if (is_better_delegated(shape, self.numel())) return {};
  Tensor result = empty_npu(sizes, self.scalar_type(), self.device().index());
  kernels::sum(shape, read(self), kAverages ? static_cast<float>(shape.length) : 1, write(result),
               threads_for(self.numel()));
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  dispatch::implement_directly<at::_ops::sum_dim_IntList, sum_over<false>>(m);
  dispatch::implement_directly<at::_ops::mean_dim, sum_over<true>>(m);
}

}  // namespace foothill::ops
