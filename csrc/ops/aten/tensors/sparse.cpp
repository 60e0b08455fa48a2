// COO tensors. The card has each of PyTorch's sparse kernels that is written for any device, and
// four of its own. All are made of operators on the indices and values, and each of those is a
// launch. Sources: Ascend/pytorch, torchnpugen/utils.py and VariableFallbackKernel.cpp;
// Ascend/op-plugin, op_plugin_functions.yaml.
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/DispatchStub.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_to_sparse_native.h>
#include <ATen/ops/_unique2.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/result_type.h>
#include <torch/library.h>

#include "chips/operators.h"
#include "chips/rules/sparse.h"
#include "runtime/errors.h"
#include "runtime/rules.h"

namespace at::native {
// PyTorch exports this stub for other devices, but does not install its header.
using FlattenIndices = Tensor (*)(const Tensor& indices, IntArrayRef sizes);
DECLARE_DISPATCH(FlattenIndices, flatten_indices_stub)
}  // namespace at::native

namespace foothill::ops {
namespace {

using at::Tensor;

// The operators whose sparse kernel differs between the CPU and CUDA, and that the card lacks.
constexpr std::string_view kSparseKernelsOfOneDevice =
    "_pin_memory _sparse_log_softmax _sparse_log_softmax_backward_data _sparse_softmax "
    "_sparse_softmax_backward_data _sparse_sparse_matmul _sparse_sum_backward addmm bmm hspmm "
    "index_select is_pinned sspaddmm";

// Each entry's place among the sparse dimensions, taken as one.
Tensor flatten_indices(const Tensor& indices, at::IntArrayRef sizes) {
  Tensor places = indices.new_zeros({indices.size(1)});
  for (int64_t dim = 0; dim < indices.size(0); ++dim) places = places * sizes[dim] + indices[dim];
  return places;
}

Tensor places_of(const Tensor& sparse) {
  return flatten_indices(sparse._indices(), sparse.sizes());
}

// The sizes of `sparse`, with `rows` in place of its sparse dimensions.
std::vector<int64_t> as_rows(const Tensor& sparse, int64_t rows) {
  std::vector<int64_t> sizes = sparse._values().sizes().vec();
  sizes[0] = rows;
  return sizes;
}

Tensor with_entries(const Tensor& sparse, const Tensor& indices, const Tensor& values) {
  return at::_sparse_coo_tensor_unsafe(indices, values, sparse.sizes(),
                                       values.options().layout(at::kSparse));
}

Tensor coalesce_entries(const Tensor& self) {
  const Tensor indices = self._indices();
  const Tensor values = self._values();
  if (self._nnz() < 2) return self.clone()._coalesced_(true);
  const auto [places, group, counts] =
      at::_unique2(places_of(self), /*sorted=*/true, /*return_inverse=*/true);
  const at::ScalarType wide = at::toOpMathType(values.scalar_type());
  const Tensor sums =
      values.new_zeros(as_rows(self, places.size(0)), wide).index_add_(0, group, values.to(wide));
  const Tensor distinct =
      indices.new_empty({indices.size(0), places.size(0)}).index_copy_(1, group, indices);
  return with_entries(self, distinct, sums.to(values.scalar_type()))._coalesced_(true);
}

// The dtype to compute in.
at::ScalarType check_operands(std::string_view op, const Tensor& self, const Tensor& other,
                              const Tensor& out) {
  for (const auto& [name, operand] : {std::pair{"self", &self}, std::pair{"other", &other}}) {
    const bool is_number = operand->is_cpu() && operand->dim() == 0 && !operand->is_sparse();
    if (operand->device() != out.device() && !is_number) {
      runtime::fail_on_mixed_devices(op, name, operand->device(), out.device());
    }
  }
  const at::ScalarType dtype = at::result_type(self, other);
  if (!c10::canCast(dtype, out.scalar_type())) {
    runtime::fail(op, runtime::kOpsType,
                  c10::str("a result of ", dtype, " cannot be written to ", out.scalar_type()));
  }
  return dtype;
}

void check_operand(std::string_view op, bool holds, const auto&... reason) {
  if (!holds) runtime::fail(op, runtime::kOpsValue, c10::str(reason...));
}

Tensor& replace_entries(std::string_view op, Tensor& out, const Tensor& result) {
  check_operand(op, out.is_sparse(), "out must be sparse, but got ", out.layout());
  return out.copy_(result);
}

Tensor& add_sparse(const Tensor& self, const Tensor& other, const at::Scalar& alpha, Tensor& out) {
  const at::ScalarType dtype = check_operands("add", self, other, out);
  check_operand("add", other.is_sparse(),
                "other must be sparse if self or out is. Use add(dense, sparse) instead");
  check_operand("add", self.sizes() == other.sizes(), "a sparse sum does not broadcast, but got ",
                self.sizes(), " and ", other.sizes());
  if (!self.is_sparse()) {
    check_operand("add", !out.is_sparse(), "out must be strided if self is");
    const bool in_place = out.is_same(self) && self.is_contiguous() && self.scalar_type() == dtype;
    const Tensor sum = in_place ? self : self.new_empty(self.sizes(), dtype).copy_(self);
    const int64_t rows = c10::multiply_integers(other.sizes().slice(0, other.sparse_dim()));
    sum.view(as_rows(other, rows))
        .index_add_(0, places_of(other), other._values().to(dtype), alpha);
    if (!in_place) out.resize_(sum.sizes()).copy_(sum);
    return out;
  }
  if (other._nnz() == 0) return replace_entries("add", out, self);
  const Tensor values =
      alpha.equal(1) ? other._values().to(dtype) : other._values().to(dtype) * alpha;
  if (self._nnz() == 0) {
    return replace_entries("add", out, with_entries(other, other._indices(), values));
  }
  check_operand("add", self.sparse_dim() == other.sparse_dim(),
                "self and other must have as many sparse dimensions, but got ", self.sparse_dim(),
                " and ", other.sparse_dim());
  const Tensor sum = with_entries(self, at::cat({self._indices(), other._indices()}, 1),
                                  at::cat({self._values().to(dtype), values}));
  // Otherwise accumulating gradients would grow without bound.
  return replace_entries("add", out, sum._nnz() > sum.numel() ? sum.coalesce() : sum);
}

Tensor& mul_sparse(const Tensor& self, const Tensor& other, Tensor& out) {
  const at::ScalarType dtype = check_operands("mul", self, other, out);
  check_operand("mul", self.is_sparse() || other.is_sparse(), "self or other must be sparse");
  const Tensor& sparse = self.is_sparse() ? self : other;
  const Tensor dense = (self.is_sparse() ? other : self).to_dense();
  if (!at::is_expandable_to(dense.sizes(), sparse.sizes())) {
    return replace_entries("mul", out, (sparse.to_dense() * dense).to_sparse());
  }
  c10::List<std::optional<Tensor>> entries;
  for (const Tensor& index : sparse._indices().unbind()) entries.push_back(index);
  const Tensor factors =
      dense.dim() == 0 || entries.empty() ? dense : dense.expand(sparse.sizes()).index(entries);
  const Tensor product =
      with_entries(sparse, sparse._indices(), (sparse._values().to(dtype) * factors).to(dtype));
  return replace_entries("mul", out, product._coalesced_(sparse.is_coalesced()));
}

Tensor max_of_sparse(const Tensor& self) {
  return self.to_dense().max();
}

Tensor to_sparse_dims(const Tensor& self, int64_t sparse_dim) {
  return at::native::dense_to_sparse(self, sparse_dim);
}

Tensor to_sparse_layout(const Tensor& self, std::optional<at::Layout> layout,
                        at::OptionalIntArrayRef blocksize, std::optional<int64_t> dense_dim) {
  return at::native::dense_to_sparse(self, layout, blocksize, dense_dim);
}

class SharedSparseKernel final : public c10::OperatorKernel {
 public:
  explicit SharedSparseKernel(const c10::OperatorHandle& op)
      : kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::SparseCPU)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  c10::Stack* stack) const {
    kernel_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction kernel_;
};

void refuse_sparse(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  runtime::apply_rule(chips::stem_of(op.schema().name()), chips::rules::kSparseKernelMissing);
}

void refuse_compression(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  runtime::not_implemented(c10::str("compressed sparse tensors on the npu (", op.operator_name(),
                                    "): keep them on the CPU"));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_to_sparse", TORCH_FN(to_sparse_layout));
  m.impl("_to_sparse.sparse_dim", TORCH_FN(to_sparse_dims));
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("_coalesce", TORCH_FN(coalesce_entries));
  m.impl("add.out", TORCH_FN(add_sparse));
  m.impl("max", TORCH_FN(max_of_sparse));
  m.impl("mul.out", TORCH_FN(mul_sparse));
  for (const char* name :
       {"_to_sparse_bsc", "_to_sparse_bsr", "_to_sparse_csc", "_to_sparse_csr"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<refuse_compression>());
  }
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(flatten_indices);

  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::SparseCPU) &&
        !op->hasKernelForDispatchKey(c10::DispatchKey::SparsePrivateUse1) &&
        !chips::lists(kSparseKernelsOfOneDevice, chips::stem_of(name.name))) {
      m.impl(c10::toString(name).c_str(),
             torch::CppFunction::makeFromBoxedFunctor(std::make_unique<SharedSparseKernel>(*op)));
    }
  }
}

TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse>());
}

}  // namespace foothill::ops
