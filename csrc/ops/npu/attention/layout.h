// Attention's layouts, which are named by their axes: B batch, N heads, S rows, D features,
// H = N * D, and T the rows of all sequences, packed end to end.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <utility>

#include "kernels/attention/attention.h"
#include "ops/framework/buffers.h"
#include "ops/framework/checks.h"
#include "ops/npu/attention/named_arguments.h"

namespace foothill::ops::attention {

// A packed tensor has a batch of 1.
struct Extent {
  c10::SymInt batch = 1;
  int64_t heads = 0;
  c10::SymInt rows = 0;
  int64_t features = 0;
};

inline int64_t concrete(const c10::SymInt& size) {
  return size.guard_int(__FILE__, __LINE__);
}

// A traced size is left for the real call to check, since a bound here would narrow its range.
inline void refuse_above(const Call& call, std::string_view what, const c10::SymInt& size,
                         int64_t limit) {
  call.refuse_unless(size.maybe_as_int().value_or(0) <= limit, kOpsParam, what, " may be at most ",
                     limit, ", but got ", size);
}

class Layout {
 public:
  explicit Layout(std::string axes) : axes_(std::move(axes)) {}

  const std::string& name() const { return axes_; }
  int64_t rank() const { return std::ssize(axes_); }
  bool packed() const { return has('T'); }
  bool joins_heads() const { return has('H'); }

  // `heads` says how to split an H axis. Any other layout must have that many.
  Extent extent(const Call& call, std::string_view name, const Tensor& tensor,
                int64_t heads) const {
    check_rank(call, name, tensor);
    Extent extent{has('B') ? size(tensor, 'B') : 1, heads, size(tensor, packed() ? 'T' : 'S'),
                  concrete(tensor.sym_size(-1))};
    if (joins_heads()) {
      call.check(extent.features % heads == 0, kOpsParam, "the last size of ", name, " (",
                 extent.features, ") must be a multiple of its number of heads (", heads, ")");
      extent.features /= heads;
    } else {
      call.check(size(tensor, 'N') == heads, kOpsParam, name, " must have ", heads,
                 " heads, but got shape ", tensor.sym_sizes(), " in layout ", axes_);
    }
    call.check(extent.features > 0, kOpsParam, "the head size of ", name,
               " must be at least 1, but got shape ", tensor.sym_sizes());
    return extent;
  }

  int64_t count_heads(const Call& call, std::string_view name, const Tensor& tensor,
                      int64_t features) const {
    check_rank(call, name, tensor);
    return joins_heads() ? concrete(size(tensor, 'H')) / features : concrete(size(tensor, 'N'));
  }

  c10::SymDimVector sizes(const Extent& extent) const {
    c10::SymDimVector sizes;
    for (const char axis : axes_) {
      if (axis == 'B') sizes.push_back(extent.batch);
      if (axis == 'S' || axis == 'T') sizes.push_back(extent.rows);
      if (axis == 'N') sizes.emplace_back(extent.heads);
      if (axis == 'D') sizes.emplace_back(extent.features);
      if (axis == 'H') sizes.emplace_back(extent.heads * extent.features);
    }
    return sizes;
  }

  kernels::InputHeads read_heads(const Tensor& tensor, int64_t features) const {
    return heads(tensor, features, read(tensor));
  }
  kernels::OutputHeads write_heads(const Tensor& tensor, int64_t features) const {
    return heads(tensor, features, write(tensor));
  }
  // The last axis must be contiguous.
  kernels::ByteHeads read_bytes(const Tensor& tensor, int64_t features) const {
    const auto [matrices, head_stride] = heads(tensor, features, kernels::Input{});
    return {static_cast<const uint8_t*>(tensor.const_data_ptr()), matrices.batch_stride,
            head_stride, matrices.row_stride};
  }

 private:
  bool has(char axis) const { return axes_.find(axis) != std::string::npos; }
  int64_t index(char axis) const { return static_cast<int64_t>(axes_.find(axis)); }
  c10::SymInt size(const Tensor& tensor, char axis) const { return tensor.sym_size(index(axis)); }

  void check_rank(const Call& call, std::string_view name, const Tensor& tensor) const {
    call.check(tensor.dim() == rank(), kOpsParam, name, " must have ", rank(),
               " dimensions in layout ", axes_, ", but got shape ", tensor.sym_sizes());
  }

  // An axis of size 1 broadcasts.
  template <class Void>
  kernels::Heads<Void> heads(const Tensor& tensor, int64_t features,
                             kernels::Buffer<Void> data) const {
    const auto stride = [&](char axis) -> int64_t {
      return has(axis) && tensor.size(index(axis)) != 1 ? tensor.stride(index(axis)) : 0;
    };
    const int64_t step = tensor.size(-1) == 1 ? 1 : tensor.stride(-1);
    return {{data, stride(packed() ? 'T' : 'S'), step, stride('B')},
            joins_heads() ? features * step : stride('N')};
  }

  std::string axes_;
};

inline Tensor with_dense_rows(const Tensor& tensor) {
  return tensor.stride(-1) == 1 ? tensor : tensor.contiguous();
}

// The kernel takes any mixture of precisions, but the card does not.
inline void check_like_query(const Call& call, const Argument& argument, const Tensor& query) {
  if (!given(argument)) return;
  const auto& [name, tensor] = argument;
  call.check_dtype(name, *tensor, {at::kFloat, at::kHalf, at::kBFloat16});
  call.refuse_unless(tensor->scalar_type() == query.scalar_type(), kOpsType, name,
                     " must have the dtype of query, ", dtype_name(query.scalar_type()),
                     ", but got ", dtype_name(tensor->scalar_type()));
}

}  // namespace foothill::ops::attention
