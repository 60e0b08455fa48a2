// one_hot takes int32 too, and its result has the input's dtype.
// Source: Ascend/op-plugin, OneHotKernelNpuOpApi.cpp.
#include <ATen/core/Tensor.h>
#include <ATen/ops/one_hot_native.h>
#include <torch/library.h>

namespace foothill::ops {
namespace {

at::Tensor one_hot(const at::Tensor& self, int64_t num_classes) {
  if (self.scalar_type() != at::kInt) return at::native::one_hot(self, num_classes);
  return at::native::one_hot(self.to(at::kLong), num_classes).to(at::kInt);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("one_hot", TORCH_FN(one_hot));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("one_hot", TORCH_FN(one_hot));
}

}  // namespace foothill::ops
