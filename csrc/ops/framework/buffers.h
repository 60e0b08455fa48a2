// Tensors and threads as the kernels take them.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::ops {

// The dtypes that a kernels::Buffer can hold.
inline bool is_kernel_float(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
}

inline kernels::Precision precision_of(at::ScalarType dtype) {
  TORCH_INTERNAL_ASSERT(is_kernel_float(dtype), "no kernel takes ", dtype);
  if (dtype == at::kFloat) return kernels::Precision::kFloat32;
  return dtype == at::kHalf ? kernels::Precision::kFloat16 : kernels::Precision::kBFloat16;
}

// An undefined tensor gives a null buffer. The tensor must outlive the kernel's run.
inline kernels::Input read(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.const_data_ptr(), precision_of(tensor.scalar_type())};
}

inline kernels::Output write(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.mutable_data_ptr(), precision_of(tensor.scalar_type())};
}

// Contiguous, or undefined if absent.
inline at::Tensor dense(const std::optional<at::Tensor>& tensor) {
  return tensor.has_value() && tensor->defined() ? tensor->contiguous() : at::Tensor();
}

inline at::Tensor or_undefined(const std::optional<at::Tensor>& tensor) {
  return tensor.value_or(at::Tensor());
}

// PyTorch's pool, which is the only one in the process.
inline kernels::Threads torch_threads() {
  return {at::in_parallel_region() ? 1 : at::get_num_threads(),
          [](int64_t parts, kernels::Threads::Task task, const void* context) {
            at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
              for (int64_t part = begin; part < end; ++part) task(context, part);
            });
          }};
}

}  // namespace foothill::ops
