// What the operators built on the matmul kernel share.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include "kernels/common/isa.h"
#include "kernels/gemm/matmul.h"
#include "ops/framework/buffers.h"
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

// Whether PyTorch would run a product on Intel's matrix unit, in this type as it stands.
inline bool suits_pytorch_amx(at::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns) {
  static const bool bfloat16 = runtime::has_amx(at::kBFloat16);
  static const bool float16 = runtime::has_amx(at::kHalf);
  return (dtype == at::kBFloat16 ? bfloat16 : dtype == at::kHalf && float16) &&
         std::min(rows, columns) > 8 && depth >= 32 && kernels::uses_amx() && at::hasMKLDNN() &&
         at::globalContext().userEnabledMkldnn();
}

// A unit that multiplies float16 does in one product what takes the kernels four.
inline bool suits_float16_amx(at::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns) {
  return dtype == at::kHalf && suits_pytorch_amx(dtype, rows, depth, columns);
}

}  // namespace foothill::ops
