// What the operators built on the matmul kernel share.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/cpu/Utils.h>

#include "kernels/matmul/matmul.h"
#include "ops/buffers.h"
#include "runtime/machine.h"
#include "runtime/torch_versions.h"

namespace foothill::ops {

inline bool is_like(const at::Tensor& tensor, const at::Tensor& other) {
  return tensor.scalar_type() == other.scalar_type() && tensor.device() == other.device();
}

// The last three axes as [batch, rows, columns]. Axes that are missing or of length 1 broadcast.
template <class Void>
kernels::Matrix<Void> as_matrices(const at::Tensor& tensor, kernels::Buffer<Void> data) {
  if (!tensor.defined()) return {};
  const at::IntArrayRef sizes = tensor.sizes();
  const at::IntArrayRef strides = tensor.strides();
  const auto stride = [&](size_t from_end) -> int64_t {
    const size_t axis = sizes.size() - from_end;
    return from_end > sizes.size() || sizes[axis] == 1 ? 0 : strides[axis];
  };
  return {data, stride(2), stride(1), stride(3)};
}

inline kernels::InputMatrix read_matrices(const at::Tensor& tensor) {
  return as_matrices(tensor, read(tensor));
}

inline kernels::OutputMatrix write_matrices(const at::Tensor& tensor) {
  return as_matrices(tensor, write(tensor));
}

// PyTorch reaches Intel's matrix unit through oneDNN. It too accumulates in float32, and on enough
// rows it is several times as fast as any vector code.
inline bool suits_amx(at::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns) {
  static const auto has = [](at::ScalarType type) {
    return runtime::has_amx(type) && at::hasMKLDNN() && runtime::settings().isa.empty() &&
           at::cpu::init_amx();
  };
  static const bool bfloat16 = has(at::kBFloat16);
  static const bool float16 = has(at::kHalf);
  return (dtype == at::kBFloat16 ? bfloat16 : dtype == at::kHalf && float16) &&
         std::min({rows, columns}) > 8 && depth >= 32 && at::globalContext().userEnabledMkldnn();
}

}  // namespace foothill::ops
