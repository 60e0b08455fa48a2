// npu_bmmV2: matmul that can also sum over batch axes, which is what a broadcast operand's gradient
// needs. It is composed from matmul, so autograd and the compiler see through it.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/matmul.h>
#include <torch/library.h>

#include "delegate/delegate.h"
#include "ops/framework/call.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

using c10::SymIntArrayRef;

void check_operands(const Call& call, const Tensor& self, const Tensor& mat2) {
  call.choose(Kernels::kAclopOnly);
  for (const auto& [name, operand] : call.inputs()) {
    call.refuse_unless(operand->scalar_type() != at::kChar, kOpsType, name, " must not be int8");
    call.check(operand->dim() >= 1, kOpsParam, name, " must have a dimension, but is a scalar");
  }
  call.check_dtype("mat2", mat2, {self.scalar_type()});
  call.require_arithmetic(self.scalar_type());
}

Tensor matrix_product(const Tensor& self, const Tensor& mat2) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // Unlike bmm, it takes integers.
  if (!self.is_floating_point() && self.is_privateuseone() && runtime::is_plain(self) &&
      runtime::is_plain(mat2)) {
    return delegate::call<at::_ops::matmul>(self, mat2);
  }
  return at::matmul(self, mat2);
}

Tensor sum_to(const Call& call, const Tensor& product, SymIntArrayRef sizes) {
  const SymIntArrayRef have = product.sym_sizes();
  const size_t matrix = std::min<size_t>(have.size(), 2);
  call.check(sizes.size() >= matrix && at::is_expandable_to(sizes, have) &&
                 sizes.slice(sizes.size() - matrix) == have.slice(have.size() - matrix),
             kOpsParam, "output_sizes must be the product's shape, ", have,
             ", or that with batch axes summed away, but got ", sizes);
  return at::sum_to(product, sizes).to(product.scalar_type());
}

Tensor in_result_format(Tensor result) {
  if (result.scalar_type() == at::kHalf && runtime::is_plain(result)) {
    runtime::request_format(result, runtime::Format::kFractalNz, /*keep=*/true);
  }
  return result;
}

Tensor bmm_v2(const Tensor& self, const Tensor& mat2, at::IntArrayRef output_sizes) {
  const Call call("npu_bmmV2", {{"self", self}, {"mat2", mat2}});
  check_operands(call, self, mat2);
  Tensor result = matrix_product(self, mat2);
  if (result.dim() == 0) result = result.reshape({1, 1});
  if (output_sizes.empty()) return in_result_format(result);

  const SymIntArrayRef sizes = c10::fromIntArrayRefSlow(output_sizes);
  const bool sums = c10::multiply_integers(output_sizes) != result.sym_numel();
  if (!sums && self.dim() == mat2.dim()) return in_result_format(result);
  return in_result_format(sums ? sum_to(call, result, sizes) : result.reshape_symint(sizes));
}

// The gradient of matmul(mat1, mat2) for one operand, in the shape `sizes`.
template <bool kForMat1>
Tensor gradient(const Tensor& grad, const Tensor& mat1, const Tensor& mat2, SymIntArrayRef sizes) {
  const Call call("npu_bmmV2_backward", {{"grad", grad}, {"mat1", mat1}, {"mat2", mat2}});
  check_operands(call, mat1, mat2);
  const Tensor a = mat1.dim() == 1 ? mat1.unsqueeze(0) : mat1;
  const Tensor b = mat2.dim() == 1 ? mat2.unsqueeze(1) : mat2;
  Tensor g = grad;
  if (mat1.dim() == 1 && mat2.dim() == 1) {
    g = g.reshape({1, 1});
  } else if (mat1.dim() == 1 || mat2.dim() == 1) {
    g = g.unsqueeze(mat2.dim() == 1 ? -1 : -2);
  }
  // A gradient that was summed over a batch axis stands for each of its entries.
  const SymIntArrayRef own = (kForMat1 ? a : b).sym_sizes();
  const Tensor product = kForMat1 ? matrix_product(g, b.mT()) : matrix_product(a.mT(), g);
  const Tensor whole = product.expand_symint(at::infer_size_symdimvector(product.sym_sizes(), own));
  return in_result_format(sum_to(call, whole, own).contiguous().reshape_symint(sizes));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  m.def("npu_bmmV2(Tensor self, Tensor mat2, int[] output_sizes) -> Tensor", TORCH_FN(bmm_v2));
  m.def("npu_bmm_v2_mat1_backward(Tensor grad, Tensor mat1, Tensor mat2, SymInt[] size) -> Tensor",
        &gradient<true>);
  m.def("npu_bmm_v2_mat2_backward(Tensor grad, Tensor mat1, Tensor mat2, SymInt[] size) -> Tensor",
        &gradient<false>);
}

}  // namespace foothill::ops
