// Dropout, with the numbers that a seed gives on the CPU.
#include <ATen/TensorOperators.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_dropout_cpu_dispatch.h>
#include <torch/library.h>

#include <cmath>

#include "ops/framework/call.h"
#include "ops/framework/tensors.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

// The CPU's recipe, which is quicker here than a boolean mask and rounds as the CPU does.
Tensor dropout(const Tensor& input, double p, bool train) {
  if (!train || p <= 0 || p >= 1 || std::isnan(p) || !runtime::is_plain(input) ||
      input.is_nested() || !input.is_floating_point() || input.numel() == 0) {
    return at::native::dropout(input, p, train);
  }
  return input * at::empty_like(input).bernoulli_(1 - p).div_(1 - p);
}

Tensor masked_scale(const Tensor& self, const Tensor& mask, double scale) {
  const Call call("_masked_scale", {{"self", self}, {"mask", mask}});
  call.check_dtype({"self", self}, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  call.check_dtype({"mask", mask}, {at::kByte, at::kBool});
  return (self.to(wide_dtype(self)) * mask * scale).to(self.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("dropout", TORCH_FN(dropout));
  m.impl("_masked_scale", masked_scale);
  // It has no generator argument, so delegation would draw from the CPU's stream.
  m.impl("native_dropout", TORCH_FN(at::cpu::native_dropout));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("dropout", TORCH_FN(dropout));
}

}  // namespace foothill::ops
