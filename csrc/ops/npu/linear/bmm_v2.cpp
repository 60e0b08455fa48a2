// npu_bmmV2: matmul that can also sum over batch axes, which is what a broadcast operand's gradient
// needs, and the gradients of matmul.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/matmul.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>

#include "dispatch/rules/dtypes.h"
#include "ops/framework/tensors.h"
#include "ops/npu/linear/operators.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops::linear {
namespace {

using c10::SymIntArrayRef;

void check_operands(const Call& call, const Argument& left, const Argument& right) {
  for (const Argument& operand : {left, right}) {
    call.check(operand.dim() >= 1, kOpsParam, operand.name,
               " must have a dimension, but is a scalar");
  }
  call.check_dtype(right, {left.scalar_type()});
  call.require_arithmetic(left.scalar_type());
  if (left.scalar_type() == at::kFloat) dispatch::report_float32_product(call.op());
}

Tensor sum_batches(const Call& call, const Tensor& product, SymIntArrayRef sizes) {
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

Tensor operand_gradient(const Call& call, const args::BmmV2Backward& a, bool of_mat1) {
  check_operands(call, a.mat1, a.mat2);
  call.check_dtype(a.grad, {a.mat1.scalar_type()});
  const Tensor left = a.mat1.dim() == 1 ? a.mat1.unsqueeze(0) : Tensor(a.mat1);
  const Tensor right = a.mat2.dim() == 1 ? a.mat2.unsqueeze(1) : Tensor(a.mat2);
  Tensor grad = a.grad;
  if (a.mat1.dim() == 1 && a.mat2.dim() == 1) {
    grad = grad.reshape({1, 1});
  } else if (a.mat1.dim() == 1 || a.mat2.dim() == 1) {
    grad = grad.unsqueeze(a.mat2.dim() == 1 ? -1 : -2);
  }
  // A gradient that was summed over a batch axis stands for each of its entries.
  const SymIntArrayRef own = (of_mat1 ? left : right).sym_sizes();
  const Tensor product = of_mat1 ? at::matmul(grad, right.mT()) : at::matmul(left.mT(), grad);
  const Tensor whole = product.expand_symint(at::infer_size_symdimvector(product.sym_sizes(), own));
  return in_result_format(sum_batches(call, whole, own).contiguous().reshape_symint(a.size));
}

}  // namespace

Tensor bmm_v2(const Call& call, const args::BmmV2& a) {
  check_operands(call, a.self, a.mat2);
  Tensor result = at::matmul(a.self, a.mat2);
  if (result.dim() == 0) result = result.reshape({1, 1});
  if (a.output_sizes.empty()) return in_result_format(result);

  const SymIntArrayRef sizes = c10::fromIntArrayRefSlow(a.output_sizes);
  uint64_t count = 0;
  const bool overflows = c10::safe_multiplies_u64(a.output_sizes, &count);
  const bool sums = overflows || static_cast<int64_t>(count) != result.sym_numel();
  if (!sums && a.self.dim() == a.mat2.dim()) return in_result_format(result);
  return in_result_format(sums ? sum_batches(call, result, sizes) : result.reshape_symint(sizes));
}

Tensor bmm_v2_mat1_backward(const Call& call, const args::BmmV2Backward& a) {
  return operand_gradient(call, a, /*of_mat1=*/true);
}

Tensor bmm_v2_mat2_backward(const Call& call, const args::BmmV2Backward& a) {
  return operand_gradient(call, a, /*of_mat1=*/false);
}

// matmul's backward is (G @ B.mT, A.mT @ G). With dA and dB for the gradients of those two, G gets
// dA @ B + A @ dB, A gets G @ dB.mT, and B gets dA.mT @ G.
ThreeTensors matmul_double_backward(const Call& call, const args::MatmulDoubleBackward& a) {
  check_operands(call, a.self, a.other);
  call.check(a.mask.size() == 3, kOpsParam, "mask must have 3 entries, but got ", a.mask.size());
  if (a.grad_self.defined()) call.check_like(a.grad_self, a.self);
  if (a.grad_other.defined()) call.check_like(a.grad_other, a.other);
  const auto as_left = [&](const Tensor& x) { return a.self.dim() == 1 ? x.unsqueeze(0) : x; };
  const auto as_right = [&](const Tensor& x) { return a.other.dim() == 1 ? x.unsqueeze(1) : x; };
  const Tensor left = as_left(a.self);
  const Tensor right = as_right(a.other);
  call.check(left.sym_size(-1) == right.sym_size(-2), kOpsParam,
             "self and other cannot be multiplied, with shapes ", a.self.sym_sizes(), " and ",
             a.other.sym_sizes());
  c10::SymDimVector sizes = at::infer_size_symdimvector(
      left.sym_sizes().slice(0, left.dim() - 2), right.sym_sizes().slice(0, right.dim() - 2));
  if (a.self.dim() > 1) sizes.push_back(left.sym_size(-2));
  if (a.other.dim() > 1) sizes.push_back(right.sym_size(-1));
  call.check_like(a.grad_out, sizes, a.self.scalar_type());
  Tensor grad = a.other.dim() == 1 ? a.grad_out.unsqueeze(-1) : Tensor(a.grad_out);
  if (a.self.dim() == 1) grad = grad.unsqueeze(-2);

  const auto product = [](const Tensor& x, const Tensor& y) {
    return at::matmul(x.to(wide_dtype(x)), y.to(wide_dtype(y)));
  };
  const auto gradient_of = [](const Tensor& operand, const Tensor& matrices, const Tensor& terms) {
    return rounded_like(at::sum_to(terms, matrices.sym_sizes()), operand).view_as(operand);
  };
  ThreeTensors results;
  auto& [dgrad, dself, dother] = results;
  if (a.mask[0] && a.grad_self.defined()) dgrad = product(a.grad_self, a.other);
  if (a.mask[0] && a.grad_other.defined()) {
    dgrad =
        dgrad.defined() ? dgrad.add(product(a.self, a.grad_other)) : product(a.self, a.grad_other);
  }
  if (dgrad.defined()) dgrad = rounded_like(dgrad, a.grad_out);
  if (a.mask[1] && a.grad_other.defined()) {
    dself = gradient_of(a.self, left, product(grad, as_right(a.grad_other).mT()));
  }
  if (a.mask[2] && a.grad_self.defined()) {
    dother = gradient_of(a.other, right, product(as_left(a.grad_self).mT(), grad));
  }
  return results;
}

}  // namespace foothill::ops::linear
