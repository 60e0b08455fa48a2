#include "ops/framework/attention/layout.h"

#include "ops/framework/buffers.h"

namespace foothill::ops::attention {

void refuse_above(const Call& call, const chips::Rule& rule, const c10::SymInt& count,
                  int64_t limit, std::string_view unit) {
  call.refuse_unless(count.maybe_as_int().value_or(0) <= limit, rule, count, " ", unit);
}

void refuse_unless_like_query(const Call& call, const Argument& tensor, const Tensor& query) {
  if (!tensor.defined() || tensor.scalar_type() == query.scalar_type()) return;
  call.refuse(rules::kAttentionOneDtype, tensor.name, " in ", dtype_name(tensor.scalar_type()),
              " and query in ", dtype_name(query.scalar_type()));
}

Tensor with_dense_rows(const Tensor& tensor) {
  return tensor.stride(-1) == 1 ? tensor : tensor.contiguous();
}

void Layout::check_rank(const Call& call, const Argument& tensor) const {
  call.check(tensor.dim() == rank(), kOpsValue, tensor.name, " must have ", rank(),
             " dimensions in layout ", axes_, ", but got shape ", tensor.sym_sizes());
}

Extent Layout::extent(const Call& call, const Argument& tensor, int64_t heads) const {
  check_rank(call, tensor);
  Extent extent{has('B') ? size(tensor, 'B') : 1, heads, size(tensor, packed() ? 'T' : 'S'),
                concrete(tensor.sym_size(-1))};
  if (joins_heads()) {
    call.check(extent.features % heads == 0, kOpsParam, "the last size of ", tensor.name, " (",
               extent.features, ") must be a multiple of its number of heads (", heads, ")");
    extent.features /= heads;
  } else {
    call.check(size(tensor, 'N') == heads, kOpsParam, tensor.name, " must have ", heads,
               " heads, but got shape ", tensor.sym_sizes(), " in layout ", axes_);
  }
  call.check(extent.features > 0, kOpsParam, "the head size of ", tensor.name,
             " must be at least 1, but got shape ", tensor.sym_sizes());
  return extent;
}

int64_t Layout::count_heads(const Call& call, const Argument& tensor, int64_t features) const {
  check_rank(call, tensor);
  return joins_heads() ? concrete(size(tensor, 'H')) / features : concrete(size(tensor, 'N'));
}

c10::SymDimVector Layout::sizes(const Extent& extent) const {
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

// An axis of size 1 broadcasts.
template <class Void>
kernels::Heads<Void> Layout::heads(const Tensor& tensor, int64_t features,
                                   kernels::Buffer<Void> data) const {
  const auto stride = [&](char axis) -> int64_t {
    return has(axis) && tensor.size(index(axis)) != 1 ? tensor.stride(index(axis)) : 0;
  };
  const int64_t step = tensor.size(-1) == 1 ? 1 : tensor.stride(-1);
  return {{data, stride(packed() ? 'T' : 'S'), step, stride('B')},
          joins_heads() ? features * step : stride('N')};
}

kernels::InputHeads Layout::read_heads(const Tensor& tensor, int64_t features) const {
  return heads(tensor, features, read(tensor));
}

kernels::OutputHeads Layout::write_heads(const Tensor& tensor, int64_t features) const {
  return heads(tensor, features, write(tensor));
}

kernels::ByteHeads Layout::read_bytes(const Tensor& tensor, int64_t features) const {
  const auto [matrices, head_stride] = heads(tensor, features, kernels::Input{});
  return {static_cast<const uint8_t*>(tensor.const_data_ptr()), matrices.batch_stride, head_stride,
          matrices.row_stride};
}

}  // namespace foothill::ops::attention
