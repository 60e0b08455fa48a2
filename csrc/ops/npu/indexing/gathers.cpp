// Gathers, and the sums that are their gradients.
#include <ATen/ops/gather_backward.h>
#include <ATen/ops/repeat_interleave.h>

#include "ops/framework/indices.h"
#include "ops/framework/overlap.h"
#include "ops/framework/tensors.h"
#include "ops/npu/indexing/operators.h"

namespace foothill::ops::indexing {
namespace {

// The shape of x[index], for an x of these sizes.
c10::SymDimVector gathered_sizes(const Call& call, c10::SymIntArrayRef sizes, const Tensor& index) {
  call.check(!sizes.empty(), kOpsParam, "a tensor with no dimension cannot be indexed");
  c10::SymDimVector all(index.sym_sizes());
  all.append(sizes.begin() + 1, sizes.end());
  return all;
}

at::ScalarType dtype_of_sums(const Tensor& x) {
  return x.is_floating_point() ? wide_dtype(x) : x.scalar_type();
}

// totals[index] += alpha * source, where an index may repeat.
void add_rows(const Call& call, const Tensor& totals, const Argument& index, const Argument& source,
              const at::Scalar& alpha) {
  call.check_like(source, gathered_sizes(call, totals.sym_sizes(), index), totals.scalar_type());
  if (call.is_meta()) return;
  read_indices(call, index, 0, totals.size(0) - 1);
  c10::DimVector rows(totals.sizes());
  rows[0] = index.numel();
  const at::ScalarType dtype = dtype_of_sums(totals);
  totals.copy_(totals.to(dtype).index_add(0, index.flatten().to(at::kLong),
                                          source.to(dtype).reshape(rows), alpha));
}

// The input of repeat_interleave, and the gradient of its result, with the repeated dimension
// first.
struct Repeated {
  Repeated(const Call& call, const Tensor& self, const Tensor& result, std::optional<int64_t> dim)
      : dx(call.empty(self.sym_sizes(), result.scalar_type())) {
    const bool flat = !dim || self.dim() == 0;
    rows = flat ? dx.flatten() : dx.movedim(dim.value_or(0), 0);
    call.check(result.dim() == rows.dim(), kOpsParam, "grad must have ", rows.dim(),
               " dimensions, but has shape ", result.sym_sizes());
    grad = flat ? result : result.movedim(dim.value_or(0), 0);
    call.check(grad.sym_sizes().slice(1) == rows.sym_sizes().slice(1), kOpsParam,
               "grad and self may differ only along dim, but have shapes ", result.sym_sizes(),
               " and ", self.sym_sizes());
  }

  Tensor dx;
  Tensor rows;  // A view of dx.
  Tensor grad;
};

}  // namespace

Tensor gather_sparse_index(const Call& call, const args::GatherSparseIndex& a) {
  const c10::SymDimVector sizes = gathered_sizes(call, a.input.sym_sizes(), a.index);
  if (call.is_meta()) return call.empty(sizes, a.input.scalar_type());
  read_indices(call, a.index, 0, a.input.size(0) - 1);
  return a.input.index_select(0, a.index.flatten()).contiguous().view_symint(sizes);
}

Tensor gather_sparse_index_backward(const Call& call, const args::GatherSparseIndexBackward& a) {
  Tensor dx = a.grad.new_zeros_symint(a.self_sizes);
  add_rows(call, dx, a.index, a.grad, 1);
  return dx;
}

void index_add_in_place(const Call& call, const args::IndexAddInPlace& a) {
  call.require_arithmetic(a.self.scalar_type());
  check_apart(call, {a.self});
  add_rows(call, a.self, a.index, a.source, a.alpha);
}

Tensor gather_backward(const Call& call, const args::GatherBackward& a) {
  call.check_shape(a.grad, a.index.sym_sizes());
  const Tensor like_self = a.grad.new_empty({}).expand_symint(a.self_size);
  call.check(like_self.sym_sizes() == a.self_size, kOpsParam, "self_size must be a shape, but got ",
             c10::SymIntArrayRef(a.self_size));
  return at::gather_backward(a.grad, like_self, a.dim, a.index.to(at::kLong), a.sparse_grad);
}

Tensor repeat_interleave_backward_int(const Call& call,
                                      const args::RepeatInterleaveBackwardInt& a) {
  const Repeated r(call, a.self, a.grad, a.dim);
  const c10::SymInt count = r.rows.sym_size(0);
  const c10::SymInt length = r.grad.sym_size(0);
  call.check(a.repeats >= 0 &&
                 (count == 0 ? length == 0 : length % count == 0 && length / count == a.repeats),
             kOpsParam, "grad has ", length, " elements along dim, which is not ", a.repeats,
             " repeats of ", count);
  if (call.is_meta() || r.dx.numel() == 0) return r.dx;
  r.rows.copy_(r.grad.unflatten_symint(0, {count, a.repeats}).sum(1));
  return r.dx;
}

Tensor repeat_interleave_backward_tensor(const Call& call,
                                         const args::RepeatInterleaveBackwardTensor& a) {
  const Repeated r(call, a.self, a.grad, a.dim);
  call.check_broadcasts(a.repeats, r.rows.sym_sizes().slice(0, 1));
  if (call.is_meta()) return r.dx;
  read_indices(call, a.repeats, 0, r.grad.size(0));
  const Tensor repeats = a.repeats.to(at::kLong).expand(r.rows.size(0));
  const auto total = repeats.sum().item<int64_t>();
  call.check(total == r.grad.size(0), kOpsValue, "grad has ", r.grad.size(0),
             " elements along dim, but repeats adds up to ", total);
  add_rows(call, r.rows.zero_(), {"repeats", at::repeat_interleave(repeats)}, {"grad", r.grad}, 1);
  return r.dx;
}

}  // namespace foothill::ops::indexing
