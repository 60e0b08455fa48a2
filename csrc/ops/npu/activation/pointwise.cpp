// SiLU, Mish and the GELUs. A backward operator that is handed the forward result recomputes it
// from the input instead, which saves a rounding and a read.
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/mish.h>
#include <ATen/ops/mish_backward.h>
#include <ATen/ops/result_type.h>

#include "kernels/elementwise/activation.h"
#include "ops/framework/rows.h"
#include "ops/npu/activation/operators.h"

namespace foothill::ops::activation {
namespace {

using kernels::Activation;

// Rows as long as the strides allow. Copying beats rows of a few elements.
int64_t first_pointwise_dim(const Tensor& x, const Tensor& other) {
  const int64_t first = std::max(contiguous_from(x), contiguous_from(other));
  return row_shape(x, first).length < 16 ? 0 : first;
}

Tensor activate(const Call& call, Activation f, const Tensor& x) {
  Tensor y = call.empty_like(x);
  if (call.is_meta()) return y;
  const int64_t first = first_pointwise_dim(x, x);
  kernels::activate(f, row_shape(x, first), RowView(x, first).rows(), write(y), torch_threads());
  return y;
}

Tensor activate_backward(const Call& call, Activation f, const Tensor& dy, const Tensor& x) {
  Tensor dx = call.empty_like(x);
  if (call.is_meta()) return dx;
  const int64_t first = first_pointwise_dim(x, dy);
  kernels::activate_backward(f, row_shape(x, first), RowView(dy, first).rows(),
                             RowView(x, first).rows(), write(dx), torch_threads());
  return dx;
}

void check_alike(const Call& call, const Tensor& x) {
  for (const Argument& input : call.inputs()) call.check_like(input, x);
}

Activation gelu_named(std::string_view approximate) {
  return approximate == "none" ? Activation::kErfGelu : Activation::kTanhGelu;
}

}  // namespace

Tensor gelu(const Call& call, const args::Gelu& a) {
  return activate(call, gelu_named(a.approximate), a.self);
}

Tensor gelu_backward(const Call& call, const args::GeluBackward& a) {
  call.check_float(a.grad_output);
  for (int64_t dim = -std::min(a.grad_output.dim(), a.self.dim()); dim < 0; ++dim) {
    const c10::SymInt given = a.grad_output.sym_size(dim);
    call.check(given == a.self.sym_size(dim) || given == 1 || a.self.sym_size(dim) == 1, kOpsParam,
               "grad_output and self must broadcast, but have shapes ", a.grad_output.sym_sizes(),
               " and ", a.self.sym_sizes());
  }
  const at::ScalarType dtype = at::result_type(a.grad_output, a.self);
  const std::vector<Tensor> both =
      at::broadcast_tensors({a.grad_output.to(dtype), a.self.to(dtype)});
  return activate_backward(call, gelu_named(a.approximate), both[0], both[1]);
}

Tensor fast_gelu(const Call& call, const args::FastGelu& a) {
  return activate(call, Activation::kFastGelu, a.self);
}

Tensor fast_gelu_backward(const Call& call, const args::FastGeluBackward& a) {
  check_alike(call, a.self);
  return activate_backward(call, Activation::kFastGelu, a.grad, a.self);
}

Tensor silu(const Call& call, const args::Silu& a) {
  return activate(call, Activation::kSilu, a.self);
}

Tensor silu_backward(const Call& call, const args::SiluBackward& a) {
  check_alike(call, a.x0);
  return activate_backward(call, Activation::kSilu, a.grad_output, a.x0);
}

Tensor mish(const Call& call, const args::Mish& a) {
  call.require_arithmetic(a.self.scalar_type());
  return at::mish(a.self);
}

Tensor mish_backward(const Call& call, const args::MishBackward& a) {
  call.require_arithmetic(a.input.scalar_type());
  return at::mish_backward(a.grad, a.input);
}

}  // namespace foothill::ops::activation
