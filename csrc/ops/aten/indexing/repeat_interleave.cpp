// The gradient of repeat_interleave is one sum on the card. PyTorch's steps add each repeat's share
// in turn, which in half precision rounds every time.
// Source: Ascend/op-plugin, test_repeat_interleave_backward.py.
#include <ATen/ops/repeat_interleave_native.h>
#include <torch/library.h>

#include "ops/framework/call.h"

namespace foothill::ops {
namespace {

Tensor repeat_interleave(const Tensor& self, const Tensor& repeats, std::optional<int64_t> dim,
                         std::optional<c10::SymInt> output_size) {
  const bool widens = at::isReducedFloatingType(self.scalar_type()) && needs_gradient(self);
  const Tensor result = at::native::repeat_interleave_symint(widens ? self.to(at::kFloat) : self,
                                                             repeats, dim, std::move(output_size));
  return widens ? result.to(self.scalar_type()) : result;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("repeat_interleave.self_Tensor", TORCH_FN(repeat_interleave));
}

}  // namespace foothill::ops
