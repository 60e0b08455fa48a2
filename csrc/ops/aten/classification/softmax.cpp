// Softmax, log-softmax and their gradients.
#include "kernels/reduce/softmax.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/_log_softmax_backward_data_ops.h>
#include <ATen/ops/_log_softmax_ops.h>
#include <ATen/ops/_softmax_backward_data_ops.h>
#include <ATen/ops/_softmax_ops.h>
#include <torch/library.h>

#include "dispatch/direct.h"
#include "ops/aten/classification/axis.h"
#include "ops/framework/tensors.h"
#include "runtime/errors.h"

namespace foothill::ops {
namespace {

using at::Tensor;
using kernels::SoftmaxForm;

template <SoftmaxForm kForm>
Tensor softmax_along(const Tensor& self, int64_t dim, bool half_to_float) {
  const auto shape = shape_along(self, dim);
  if (!shape || half_to_float) return {};
  Tensor result = empty_npu(self.sizes(), self.scalar_type(), self.device().index());
  kernels::softmax(kForm, *shape, read(*self.expect_contiguous()), write(result), torch_threads());
  return result;
}

template <SoftmaxForm kForm>
Tensor softmax_gradient(const Tensor& grad_output, const Tensor& output, int64_t dim,
                        at::ScalarType input_dtype) {
  if (grad_output.sizes() != output.sizes()) {  // PyTorch's kernel would read out of bounds.
    runtime::fail(
        kForm == SoftmaxForm::kLog ? "_log_softmax_backward_data" : "_softmax_backward_data",
        runtime::kOpsParam,
        c10::str("grad_output must have the shape of output, ", output.sizes(), ", but got ",
                 grad_output.sizes()));
  }
  const auto shape = shape_along(output, dim);
  if (!shape || output.scalar_type() != input_dtype || !is_bare_like(grad_output, output)) {
    return {};
  }
  Tensor result = empty_npu(output.sizes(), input_dtype, output.device().index());
  kernels::softmax_backward(kForm, *shape, read(*grad_output.expect_contiguous()),
                            read(*output.expect_contiguous()), write(result), torch_threads());
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using dispatch::implement_directly;
  using enum SoftmaxForm;
  implement_directly<at::_ops::_softmax, softmax_along<kPlain>>(m);
  implement_directly<at::_ops::_log_softmax, softmax_along<kLog>>(m);
  implement_directly<at::_ops::_softmax_backward_data, softmax_gradient<kPlain>>(m);
  implement_directly<at::_ops::_log_softmax_backward_data, softmax_gradient<kLog>>(m);
}

}  // namespace foothill::ops
