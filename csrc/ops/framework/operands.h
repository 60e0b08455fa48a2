// The checks that the fused operators share, and their inputs as the kernels take them.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <string_view>
#include <tuple>

#include "chips/fused_capabilities.h"
#include "kernels/elementwise/rows.h"
#include "ops/framework/buffers.h"
#include "ops/framework/checks.h"

namespace foothill::ops::fused {

using TwoTensors = std::tuple<Tensor, Tensor>;
using ThreeTensors = std::tuple<Tensor, Tensor, Tensor>;
using FourTensors = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// For the tensor that an operator works on.
inline void check_input(const Call& call, std::string_view name, const Tensor& tensor) {
  check_float(call, name, tensor);
  call.refuse_unless(tensor.dim() <= 8, kOpsParam, name,
                     " must have at most 8 dimensions, but got ", tensor.dim());
}

inline void check_broadcasts(const Call& call, std::string_view name, const Tensor& tensor,
                             c10::SymIntArrayRef shape) {
  const c10::SymIntArrayRef own = tensor.sym_sizes();
  const auto fits = [](const c10::SymInt& size, const c10::SymInt& full) {
    return TORCH_GUARD_OR_FALSE(size.sym_eq(1)) || size == full;
  };
  call.check(
      own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits),
      kOpsParam, name, " must broadcast to ", shape, ", but got ", own);
}

inline void refuse_other_dtype(const Call& call, std::string_view name, const Tensor& tensor,
                               at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return;
  call.refuse_unless(false, kOpsType, name, " must have the input's dtype, ", dtype_name(dtype),
                     ", but got ", dtype_name(tensor.scalar_type()));
}

// The card's limits on sizes wait for the real call if sizes are symbolic. Checking them while
// tracing would narrow the range of a dynamic dimension, which torch.export rejects.
inline bool has_known_sizes(const Call& call) {
  return std::ranges::none_of(call.inputs(), [](const Argument& input) {
    return input.tensor->unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  });
}

inline void refuse_empty(const Call& call, std::string_view name, const Tensor& tensor) {
  if (!has_known_sizes(call)) return;
  call.refuse_unless(tensor.numel() != 0, kOpsParam, name, " must not be empty, but got shape ",
                     tensor.sizes());
}

inline Tensor result_like(const Call& call, const Tensor& input) {
  return call.empty(input.sym_sizes(), input.scalar_type());
}

// The first dimension from which on the elements are adjacent.
inline int64_t contiguous_from(const Tensor& tensor) {
  int64_t dim = tensor.dim();
  for (int64_t stride = 1; dim > 0; stride *= tensor.size(--dim)) {
    if (tensor.size(dim - 1) != 1 && tensor.stride(dim - 1) != stride) break;
  }
  return dim;
}

inline kernels::RowShape row_shape(const Tensor& tensor, int64_t first_row_dim) {
  return {c10::multiply_integers(tensor.sizes().slice(0, first_row_dim)),
          c10::multiply_integers(tensor.sizes().slice(first_row_dim))};
}

// A tensor as rows that span its dimensions from `first_row_dim` on. It is copied only if the
// kernels cannot address it as it lies. An undefined tensor gives absent rows.
class RowView {
 public:
  RowView(const Tensor& tensor, int64_t first_row_dim) : tensor_(tensor) {
    if (!tensor.defined()) return;
    if (contiguous_from(tensor) > first_row_dim || !find_axes(first_row_dim)) {
      tensor_ = tensor.contiguous();
      rows_ = {.first = {}, .outer_stride = row_shape(tensor, first_row_dim).length};
    }
    rows_.first = read(tensor_);
  }

  const kernels::Rows& rows() const { return rows_; }

 private:
  bool find_axes(int64_t first_row_dim) {
    int64_t outer_size = 1;
    for (int64_t dim = first_row_dim - 1; dim >= 0; --dim) {
      if (tensor_.size(dim) == 1) continue;
      if (outer_size != 1 && tensor_.stride(dim) != outer_size * rows_.outer_stride) {
        if (rows_.inner_axes == kernels::Rows::kMostInnerAxes) return false;
        rows_.inner[rows_.inner_axes++] = {outer_size, rows_.outer_stride};
        outer_size = 1;
      }
      if (outer_size == 1) rows_.outer_stride = tensor_.stride(dim);
      outer_size *= tensor_.size(dim);
    }
    return true;
  }

  Tensor tensor_;
  kernels::Rows rows_;
};

}  // namespace foothill::ops::fused
