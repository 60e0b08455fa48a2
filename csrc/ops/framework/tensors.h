// New tensors, their memory and their dtypes.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/promote_types.h>

#include "runtime/memory/storage.h"

namespace foothill::ops {

// A tensor that has no shape yet.
at::Tensor over_new_storage(size_t bytes, runtime::StorageLayout layout, at::ScalarType dtype,
                            c10::DeviceIndex device);

// A contiguous tensor, made without a trip through the dispatcher.
at::Tensor empty_npu(at::IntArrayRef sizes, at::ScalarType dtype, c10::DeviceIndex device);

// The same, in any storage format. The padding is zero.
at::Tensor empty_with_layout(runtime::StorageLayout layout, at::ScalarType dtype,
                             c10::DeviceIndex device);

// PyTorch's kernels set a tensor's sizes before they grow its storage, which leaves it unsafe to
// use if memory runs out. So grow the storage first.
void reserve(const c10::Storage& storage, size_t bytes);

// The dtype in which a composed kernel computes: float32, or wider if the tensor is.
inline at::ScalarType wide_dtype(const at::Tensor& tensor) {
  return at::promote_types(tensor.scalar_type(), at::kFloat);
}

// A contiguous result in the model's dtype, from values that were computed in a wider one.
inline at::Tensor rounded_like(const at::Tensor& values, const at::Tensor& model) {
  return values.to(model.scalar_type(), false, false, at::MemoryFormat::Contiguous).contiguous();
}

// memmove on all threads. The ranges must not overlap, unless they are the same.
void copy_bytes(void* to, const void* from, int64_t bytes);

}  // namespace foothill::ops
