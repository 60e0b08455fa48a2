// PyTorch's NNPACK convolution takes only CPU tensors. The card runs an ordinary one.
#include <ATen/core/Tensor.h>
#include <ATen/ops/convolution.h>
#include <torch/library.h>

#include <optional>

namespace foothill::ops {
namespace {

at::Tensor nnpack_convolution(const at::Tensor& input, const at::Tensor& weight,
                              const std::optional<at::Tensor>& bias, at::IntArrayRef padding,
                              at::IntArrayRef stride) {
  return at::convolution(input, weight, bias, stride, padding, /*dilation=*/{1, 1},
                         /*transposed=*/false, /*output_padding=*/{0, 0}, /*groups=*/1);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_nnpack_spatial_convolution", nnpack_convolution);
}

}  // namespace foothill::ops
