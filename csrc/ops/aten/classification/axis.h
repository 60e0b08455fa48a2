// Tensors as the kernels along one axis take them.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/reduce/axis.h"
#include "ops/framework/loops.h"

namespace foothill::ops {

// None if the call is PyTorch's to serve or refuse: another dtype, no elements, or no such axis.
inline std::optional<kernels::AxisShape> shape_along(const at::Tensor& tensor, int64_t dim) {
  if (!is_bare(tensor) || !is_kernel_float(tensor.scalar_type())) return std::nullopt;
  const at::IntArrayRef sizes = tensor.sizes();
  const int64_t rank = std::ssize(sizes);
  if (dim < -rank || dim >= rank) return std::nullopt;
  if (dim < 0) dim += rank;
  return kernels::AxisShape{c10::multiply_integers(sizes.slice(0, dim)), sizes[dim],
                            c10::multiply_integers(sizes.slice(dim + 1))};
}

}  // namespace foothill::ops
