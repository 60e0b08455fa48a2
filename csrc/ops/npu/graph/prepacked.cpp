#include "ops/npu/graph/prepacked.h"

#include <utility>
#include <vector>

#include "kernels/gemm/matrix.h"
#include "runtime/machine.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops::graph {
namespace {

auto packed_filters(const at::Tensor& weight, const kernels::ConvolutionShape& shape,
                    nhwc::Path path) {
  const nhwc::PanelLayout layout(shape, path);
  std::vector key = {layout.groups, layout.rows, layout.lanes, layout.nr};
  return runtime::prepacked(weight, std::move(key), sizeof(float) * layout.size(), [&] {
    kernels::AlignedFloats packed = kernels::allocate_floats(layout.size());
    nhwc::pack_filters(shape, path, floats_of(weight.contiguous()), packed.get(), torch_threads());
    return packed;
  });
}

}  // namespace

nhwc::Activation activation_named(std::string_view name) {
  using enum nhwc::Activation;
  if (name == "gelu") return runtime::gelu_is_exact() ? kErfGelu : kTanhGelu;  // As in a launch.
  if (name == "gelu_tanh") return kTanhGelu;
  if (name == "leaky_relu") return kLeakyRelu;
  if (name == "silu") return kSilu;
  return name == "hardswish" ? kHardswish : kClamp;
}

void convolve_prepacked(const kernels::ConvolutionShape& shape, const at::Tensor& input,
                        const at::Tensor& weight, const nhwc::Epilogue& epilogue,
                        const at::Tensor& result) {
  for (const bool finite : {true, false}) {
    const nhwc::Path path = nhwc::select(shape, finite);
    if (nhwc::convolve(shape, path, floats_of(input), packed_filters(weight, shape, path)->get(),
                       epilogue, write(result).as<float>(), torch_threads())) {
      return;
    }
  }
}

}  // namespace foothill::ops::graph
