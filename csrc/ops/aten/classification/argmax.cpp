// argmax and argmin of contiguous floats.
#include "kernels/reduce/argmax.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/argmax_ops.h>
#include <ATen/ops/argmin_ops.h>
#include <torch/library.h>

#include "dispatch/direct.h"
#include "ops/aten/classification/axis.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

template <kernels::Extreme kWhich>
at::Tensor place_of_extreme(const at::Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  if (!is_bare(self) || !self.is_contiguous()) return {};
  std::optional<kernels::AxisShape> shape = shape_along(self, dim.value_or(0));
  if (shape && !dim) shape = {1, self.numel(), 1};
  if (!shape || shape->length > INT32_MAX) return {};
  c10::DimVector sizes;
  for (int64_t axis = 0; axis < self.dim(); ++axis) {
    const bool reduced = !dim || axis == *dim || axis == *dim + self.dim();
    if (keepdim || !reduced) sizes.push_back(reduced ? 1 : self.size(axis));
  }
  at::Tensor result = empty_npu(sizes, at::kLong, self.device().index());
  kernels::find_extreme(kWhich, *shape, read(self), result.mutable_data_ptr<int64_t>(),
                        threads_for(self.numel()));
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  dispatch::implement_directly<at::_ops::argmax, place_of_extreme<kernels::Extreme::kLargest>>(m);
  dispatch::implement_directly<at::_ops::argmin, place_of_extreme<kernels::Extreme::kSmallest>>(m);
}

}  // namespace foothill::ops
