// F.linear where no gradient is needed. It is the launch that PyTorch's composition would make, but
// its three views pass no dispatcher and leave no record.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/linear_native.h>
#include <ATen/ops/mm.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include "ops/framework/call.h"
#include "ops/framework/loops.h"
#include "runtime/memory/layout.h"

namespace foothill::ops {
namespace {

bool is_plain_operand(const Tensor& tensor) {
  return is_bare(tensor) && tensor.is_contiguous() && !needs_gradient(tensor) &&
         !runtime::has_private_format(tensor);
}

Tensor linear_layer(const Tensor& input, const Tensor& weight, const OptionalTensor& bias) {
  const Tensor* shift = bias.has_value() && bias->defined() ? &*bias : nullptr;
  if (c10::impl::dispatch_mode_enabled() || !is_plain_operand(input) || !is_plain_operand(weight) ||
      input.dim() < 2 || weight.dim() != 2 || input.size(-1) != weight.size(1) ||
      input.numel() == 0 ||
      (shift != nullptr && (!is_plain_operand(*shift) || shift->dim() != 1))) {
    return at::native::linear(input, weight, bias);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const int64_t depth = weight.size(1);
  const Tensor rows =
      at::native::as_strided_tensorimpl(input, {input.numel() / depth, depth}, {depth, 1});
  const Tensor columns =
      at::native::as_strided_tensorimpl(weight, {depth, weight.size(0)}, {1, depth});
  Tensor result = shift != nullptr ? at::addmm(*shift, rows, columns) : at::mm(rows, columns);
  c10::DimVector sizes(input.sizes());
  sizes.back() = weight.size(0);
  if (runtime::has_private_format(result)) return result.view(sizes);
  result.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("linear", TORCH_FN(linear_layer));
}

}  // namespace foothill::ops
