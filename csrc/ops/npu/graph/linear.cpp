#include "ops/npu/graph/operators.h"
#include "ops/npu/graph/prepacked.h"

namespace foothill::ops::graph {

Tensor fused_linear(const Call& call, const args::FusedLinear& a) {
  call.check(a.input.dim() >= 1 && a.weight.dim() == 2 && a.weight.sym_numel() != 0 &&
                 a.input.sym_size(-1) == a.weight.sym_size(1),
             kOpsParam, "a weight of shape ", a.weight.sym_sizes(),
             " must have elements, and fit an input of shape ", a.input.sym_sizes());
  c10::SymDimVector sizes(a.input.sym_sizes());
  sizes.back() = a.weight.sym_size(0);
  if (a.bias.defined()) call.check_shape(a.bias, {sizes.back()});
  if (a.residual.defined()) call.check_shape(a.residual, sizes);
  Tensor result = call.empty(c10::SymIntArrayRef(sizes), at::kFloat);
  if (call.is_meta() || result.numel() == 0) return result;

  const int64_t columns = a.weight.size(0);
  const kernels::Extent row = {1, 1, result.numel() / columns};
  const kernels::ConvolutionShape shape{.batch = 1,
                                        .groups = 1,
                                        .in_channels = a.weight.size(1),
                                        .out_channels = columns,
                                        .input = row,
                                        .output = row,
                                        .kernel = {1, 1, 1},
                                        .stride = {1, 1, 1},
                                        .padding = {0, 0, 0},
                                        .dilation = {1, 1, 1}};
  const Tensor residual = dense(a.residual);
  const Tensor bias = dense(a.bias);
  nhwc::Epilogue epilogue = epilogue_of(a, residual);
  epilogue.shift = floats_of(bias);
  convolve_prepacked(shape, a.input.contiguous(), a.weight, epilogue, result);
  return result;
}

}  // namespace foothill::ops::graph
