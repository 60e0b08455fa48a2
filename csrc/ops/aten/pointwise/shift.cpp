// `x >> y` has x's dtype on the card, where PyTorch promotes. The result always fits.
//
// Source: Ascend/op-plugin, __Rshift__KernelNpuOpApi.cpp and __Rshift__KernelNpu.cpp.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/rshift_ops.h>
#include <torch/library.h>

#include "delegate/delegate.h"

namespace foothill::ops {
namespace {

using ShiftRight = at::_ops::__rshift___Tensor;

at::Tensor in_dtype_of(const at::Tensor& self, const at::Tensor& shifted) {
  const bool is_integer = c10::isIntegralType(self.scalar_type(), /*includeBool=*/false);
  return is_integer ? shifted.to(self.scalar_type()) : shifted;
}

at::Tensor shift_right(const at::Tensor& self, const at::Tensor& other) {
  return in_dtype_of(self, delegate::call<ShiftRight>(self, other));
}

// Fake tensors and tracers never reach the kernel, so they are shown the conversion here.
at::Tensor shift_right_above_autograd(const at::Tensor& self, const at::Tensor& other) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return in_dtype_of(self, ShiftRight::call(self, other));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("__rshift__.Tensor", TORCH_FN(shift_right));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("__rshift__.Tensor", TORCH_FN(shift_right_above_autograd));
}

}  // namespace foothill::ops
