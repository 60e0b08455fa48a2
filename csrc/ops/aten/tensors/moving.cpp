// cat, index_select and fills, which only move elements. Type promotion and every error are left to
// PyTorch's kernels.
#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/index_select_ops.h>
#include <ATen/ops/zero_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <span>

#include "dispatch/direct.h"
#include "kernels/elementwise/copy.h"
#include "kernels/elementwise/gather.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

using at::Tensor;

// The dtypes that each of PyTorch's kernels here takes.
bool is_movable(const Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  return is_bare(tensor) &&
         (is_kernel_float(dtype) || dtype == at::kLong || dtype == at::kInt || dtype == at::kBool);
}

Tensor concatenate(dispatch::ResultStrides strides, const at::ITensorListRef& tensors,
                   int64_t dim) {
  if (tensors.empty()) return {};
  const Tensor& first = tensors.front();
  if (!is_movable(first)) return {};
  const int64_t rank = first.dim();
  if (dim < -rank || dim >= rank || rank > kernels::Loop::kMostAxes ||
      (strides == dispatch::ResultStrides::kPyTorchs &&
       first.suggest_memory_format() != at::MemoryFormat::Contiguous)) {
    return {};
  }
  if (dim < 0) dim += rank;
  c10::DimVector sizes(first.sizes());
  int64_t length = 0;
  for (const Tensor& part : tensors) {
    if (!is_bare_like(part, first) || part.dim() != rank) return {};
    sizes[dim] = part.sizes()[dim];
    if (part.sizes() != at::IntArrayRef(sizes) ||
        __builtin_add_overflow(length, sizes[dim], &length))
      return {};
  }
  sizes[dim] = length;
  Tensor result = empty_npu(sizes, first.scalar_type(), first.device().index());
  auto* place = static_cast<char*>(result.mutable_data_ptr());
  const int64_t element_size = first.element_size();
  for (const Tensor& part : tensors) {
    const auto loop = loop_over(part.sizes(), result.strides(), {&part});
    if (!loop) return {};
    kernels::copy_elements(*loop, element_size, part.const_data_ptr(), place,
                           threads_for(part.numel()));
    place += part.sizes()[dim] * result.strides()[dim] * element_size;
  }
  return result;
}

// As `embedding` calls it.
Tensor select_rows(const Tensor& self, int64_t dim, const Tensor& index) {
  if (!is_movable(self) || dim != 0 || self.dim() < 2 || !self.is_contiguous() || !is_bare(index) ||
      index.device() != self.device() || index.scalar_type() != at::kLong || index.dim() != 1 ||
      !index.is_contiguous()) {
    return {};
  }
  const std::span rows(index.const_data_ptr<int64_t>(), index.numel());
  const auto [least, most] = std::ranges::minmax(rows);
  if (least < 0 || most >= self.size(0)) return {};
  c10::DimVector sizes(self.sizes());
  sizes[0] = index.numel();
  Tensor result = empty_npu(sizes, self.scalar_type(), self.device().index());
  kernels::gather_rows(self.const_data_ptr(), rows, result.stride(0) * result.element_size(),
                       result.mutable_data_ptr(), threads_for(result.numel()));
  return result;
}

bool fill_with(const Tensor& self, const void* element) {
  if (!is_movable(self) || !self.is_non_overlapping_and_dense()) return false;
  kernels::Loop loop;
  loop.add_axis(self.numel(), {1, 0});
  kernels::copy_elements(loop, self.element_size(), element, self.mutable_data_ptr(),
                         threads_for(self.numel()));
  return true;
}

bool fill_with_zeros(const Tensor& self) {
  constexpr int64_t kZero = 0;
  return fill_with(self, &kZero);
}

// Only where the conversion can neither fail nor be done in two ways.
bool fill_with_number(const Tensor& self, const at::Scalar& value) {
  if (value.isSymbolic() || value.isComplex()) return false;
  const auto fill = [&](auto element) { return fill_with(self, &element); };
  const at::ScalarType dtype = self.scalar_type();
  if (dtype == at::kBool && value.isBoolean()) return fill(value.toBool());
  if (dtype == at::kLong && value.type() == at::kLong) return fill(value.toLong());
  const double number = value.toDouble();
  return dtype == at::kFloat && (value.isFloatingPoint() || std::abs(number) < 0x1p24) &&
         !c10::overflows<float>(number) && fill(static_cast<float>(number));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  dispatch::implement_directly<at::_ops::cat, concatenate>(m);
  dispatch::implement_directly<at::_ops::index_select, select_rows>(m);
  dispatch::implement_directly<at::_ops::zero_, fill_with_zeros>(m);
  dispatch::implement_directly<at::_ops::fill__Scalar, fill_with_number>(m);
}

}  // namespace foothill::ops
