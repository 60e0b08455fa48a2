#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "dispatch/rules/dtypes.h"
#include "ops/npu/linear/operators.h"

namespace foothill::ops::linear {
namespace {

void check_weight(const Call& call, const Argument& input, const Argument& weight) {
  call.check(input.dim() == 2 && weight.dim() == 2 && input.sym_size(1) == weight.sym_size(1),
             kOpsParam, "input and weight must be [M, K] and [N, K], but have shapes ",
             input.sym_sizes(), " and ", weight.sym_sizes());
  call.check_dtype(weight, {input.scalar_type()});
  if (input.scalar_type() == at::kFloat) dispatch::report_float32_product(call.op());
}

}  // namespace

Tensor linear(const Call& call, const args::Linear& a) {
  check_weight(call, a.input, a.weight);
  if (!a.bias.defined()) return at::mm(a.input, a.weight.t());
  const at::ScalarType dtype = a.input.scalar_type();
  at::isFloatingType(dtype) ? call.check_float(a.bias) : call.check_dtype(a.bias, {at::kInt});
  call.check_broadcasts(a.bias, {a.input.sym_size(0), a.weight.sym_size(0)});
  return at::addmm(a.bias.to(dtype), a.input, a.weight.t());
}

TwoTensors linear_backward(const Call& call, const args::LinearBackward& a) {
  check_weight(call, a.input, a.weight);
  call.check_like(a.grad, {a.input.sym_size(0), a.weight.sym_size(0)}, a.input.scalar_type());
  return {at::mm(a.grad, a.weight), at::mm(a.grad.t(), a.input)};
}

}  // namespace foothill::ops::linear
