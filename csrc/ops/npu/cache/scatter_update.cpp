// Writing a stretch of each sequence into a cache that is not paged.
#include <c10/util/accumulate.h>

#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/cache/steps.h"
#include "ops/framework/overlap.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/tensors.h"
#include "ops/npu/cache/operators.h"

namespace foothill::ops::cache {
namespace {

// `updates` is a batch of pieces of tensors of these sizes. Returns the axis, wrapped.
int64_t check_pieces(const Call& call, const Argument& updates, c10::SymIntArrayRef whole,
                     int64_t axis) {
  const int64_t dims = std::ssize(whole) + 1;
  const int64_t wrapped = axis < 0 ? axis + dims : axis;
  call.check(wrapped >= 1 && wrapped < dims, kOpsValue, "axis must be one of the ", dims,
             " dimensions of updates, but not the first, but got ", axis);
  bool fits = updates.dim() == dims;
  for (int64_t dim = 1; fits && dim < dims; ++dim) {
    fits = dim == wrapped ? updates.sym_size(dim) <= whole[dim - 1]
                          : updates.sym_size(dim) == whole[dim - 1];
  }
  call.check(fits, kOpsParam, "updates must be a batch of ", whole, ", or shorter on axis ", axis,
             ", but got shape ", updates.sym_sizes());
  return wrapped;
}

int64_t check_update(const Call& call, const args::ScatterUpdate& a) {
  call.check(a.self.dim() >= 2, kOpsParam, "self must have at least 2 dimensions, but got shape ",
             a.self.sym_sizes());
  const int64_t axis = check_pieces(call, a.updates, a.self.sym_sizes().slice(1), a.axis);
  const c10::SymInt count = a.updates.sym_size(0);
  if (a.indices.dim() == 2) {
    call.check_shape(a.indices, {count, 2});
  } else {
    call.check_shape(a.indices, {count});
    call.check(count <= a.self.sym_size(0), kOpsParam,
               "updates must have at most the batch of self, ", a.self.sym_size(0), ", but got ",
               count);
  }
  return axis;
}

void write_pieces(const Call& call, const args::ScatterUpdate& a, int64_t axis,
                  const Tensor& pieces) {
  check_writable(call, a.self);
  const Indices indices = read_indices(a.indices);
  const bool names_batch = a.indices.dim() == 2;
  const int64_t room = a.self.size(axis);
  const int64_t length = pieces.size(axis);
  Indices slots(pieces.size(0));
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    const int64_t batch = names_batch ? indices[2 * i] : i;
    const int64_t start = indices[names_batch ? 2 * i + 1 : i];
    call.check(batch >= 0 && batch < a.self.size(0) && start >= 0 && start <= room - length,
               kOpsValue, "update ", i, " must stay within self, of shape ", a.self.sizes(),
               ", but indices puts its ", length, " places at ", start, " in entry ", batch);
    if (pieces.numel() != 0) slots[i] = batch * room + start;
  }
  PagedCache::of_windows(a.self, axis, length).write(slots, pieces);
}

// `pieces` is contiguous. A list may be long and its pieces small, so views would cost the most.
void copy_piece(const Tensor& pieces, int64_t entry, const Tensor& whole, int64_t axis,
                int64_t start) {
  const int64_t length = pieces.size(axis + 1);
  if (!whole.is_contiguous()) {
    whole.narrow(axis, start, length).copy_(pieces[entry]);
    return;
  }
  const int64_t runs = c10::multiply_integers(whole.sizes().slice(0, axis));
  const int64_t step = c10::multiply_integers(whole.sizes().slice(axis + 1)) * whole.element_size();
  const auto* from = static_cast<const char*>(pieces.const_data_ptr());
  auto* to = static_cast<char*>(whole.mutable_data_ptr());
  for (int64_t run = 0; run < runs; ++run) {
    copy_bytes(to + (run * whole.size(axis) + start) * step,
               from + (entry * runs + run) * length * step, length * step);
  }
}

}  // namespace

void scatter_update_in_place(const Call& call, const args::ScatterUpdate& a) {
  const int64_t axis = check_update(call, a);
  call.check_dtype(a.updates, {a.self.scalar_type()});
  if (!call.is_meta()) write_pieces(call, a, axis, a.updates);
}

void quant_scatter_in_place(const Call& call, const args::ScatterUpdate& a) {
  const int64_t axis = check_update(call, a);
  const int64_t last = a.self.dim() - 1;
  call.check(a.quant_axis == -1 || a.quant_axis == last, kOpsValue,
             "quant_axis must be the last dimension, but got ", a.quant_axis);
  call.check(axis != last, kOpsValue, "axis must not be the last dimension, but got ", a.axis);
  const Encoding encoding = encoding_in(call, a.self, "dst_type", a.dst_type);
  const Storage storage{encoding, a.quant_scales, a.quant_zero_points, Scaling::kDivide,
                        rounding_named(call, a.round_mode.value_or("rint"), encoding)};
  storage.check(call, a.self, a.updates.scalar_type(), 1, a.updates.sym_size(-1));
  if (!call.is_meta()) write_pieces(call, a, axis, storage.encode(call, a.updates));
}

void scatter_list_in_place(const Call& call, const args::ScatterListInPlace& a) {
  const int64_t count = std::ssize(a.self);
  call.check(count > 0 && a.updates.dim() > 0 && a.updates.sym_size(0) == count, kOpsParam,
             "updates must have an entry for each of the ", count,
             " tensors of self, and at least one, but got shape ", a.updates.sym_sizes());
  for (const Tensor& tensor : a.self) {
    call.check_like({a.self.name, tensor}, a.self[0].sym_sizes(), a.updates.scalar_type());
  }
  const int64_t axis = check_pieces(call, a.updates, a.self[0].sym_sizes(), a.axis);
  if (a.indices.dim() == 2) {
    runtime::not_implemented(
        c10::str(call.op(), " with two columns of indices, whose meaning is unpublished"));
  }
  call.check_shape(a.indices, {count});
  if (a.mask.defined()) call.check_shape(a.mask, {count});
  if (call.is_meta()) return;
  for (const Tensor& tensor : a.self) check_writable(call, {a.self.name, tensor});

  const int64_t length = a.updates.size(axis);
  const Indices starts = read_indices(call, a.indices, 0, a.self[0].size(axis - 1) - length);
  const Indices wanted = a.mask.defined() ? read_indices(a.mask.to(at::kInt)) : Indices(count, 1);
  const Tensor pieces = a.updates.contiguous();
  for (int64_t i = 0; i < count && pieces.numel() != 0; ++i) {
    if (wanted[i] != 0) copy_piece(pieces, i, a.self[i], axis - 1, starts[i]);
  }
}

}  // namespace foothill::ops::cache
