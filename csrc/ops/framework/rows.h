// Tensors as the row kernels take them.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/elementwise/rows.h"
#include "ops/framework/argument.h"
#include "ops/framework/buffers.h"

namespace foothill::ops {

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

}  // namespace foothill::ops
