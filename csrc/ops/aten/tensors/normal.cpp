// normal_, and so torch.randn, fills integers and bools too, as a cast of float32 samples.
// Source: Ascend/op-plugin, test_npu_gather_sparse_index.py.
#include <ATen/ops/normal_ops.h>
#include <torch/library.h>

#include "delegate/delegate.h"

namespace foothill::ops {
namespace {

at::Tensor& fill_normal(at::Tensor& self, double mean, double deviation,
                        std::optional<at::Generator> generator) {
  const bool is_integer = c10::isIntegralType(self.scalar_type(), /*includeBool=*/true);
  at::Tensor samples = is_integer ? self.new_empty(self.sizes(), at::kFloat) : self;
  delegate::call<at::_ops::normal_>(samples, mean, deviation, std::move(generator));
  if (is_integer) self.copy_(samples);
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("normal_", TORCH_FN(fill_normal));
}

}  // namespace foothill::ops
