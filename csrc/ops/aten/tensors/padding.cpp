// constant_pad_nd of float4, which the CPU cannot fill. The card counts the last axis's padding in
// values, two to an element. Source: Ascend/op-plugin, ConstantPadNdKernelNpuOpApi.cpp.
#include <ATen/core/Tensor.h>
#include <ATen/ops/constant_pad_nd_native.h>
#include <torch/library.h>

#include "ops/framework/call.h"

namespace foothill::ops {
namespace {

Tensor padded(const Tensor& self, at::IntArrayRef pad, const at::Scalar& value) {
  if (self.scalar_type() != at::kFloat4_e2m1fn_x2 || pad.size() < 2) {
    return at::native::constant_pad_nd(self, pad, value);
  }
  const Call call("constant_pad_nd", {{"self", self}});
  call.check(pad[0] % 2 == 0 && pad[1] % 2 == 0, kOpsParam,
             "the last dimension of float4 must be padded by even amounts, but got ", pad);
  if (!value.equal(0)) runtime::not_implemented("padding float4 with a value other than 0");
  c10::DimVector in_bytes(pad);
  in_bytes[0] /= 2;
  in_bytes[1] /= 2;
  return at::native::constant_pad_nd(self.view(at::kByte), in_bytes, 0).view(self.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("constant_pad_nd", TORCH_FN(padded));
}

}  // namespace foothill::ops
