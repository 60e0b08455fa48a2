#pragma once

#include <ATen/core/Tensor.h>

namespace foothill::ops {

// A contiguous tensor, made without a trip through the dispatcher.
at::Tensor empty_npu(at::IntArrayRef sizes, at::ScalarType dtype, c10::DeviceIndex device);

}  // namespace foothill::ops
