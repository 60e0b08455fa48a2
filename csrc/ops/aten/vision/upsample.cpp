// Nearest upsampling of contiguous images. Every error is left to PyTorch's kernel.
#include <ATen/core/Tensor.h>
#include <ATen/ops/upsample_nearest2d_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "delegate/delegate.h"
#include "kernels/image/resample.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

// None where PyTorch's own kernels disagree: some ignore the scale if a size stays or doubles.
std::optional<kernels::ResampledAxis> nearest_sources(int64_t input, int64_t output,
                                                      std::optional<double> scale) {
  constexpr int64_t kLongest = 1 << 20;
  if (output < 1 || std::max(input, output) > kLongest) return std::nullopt;
  const double factor = scale.value_or(0);
  const float step = factor > 0 ? static_cast<float>(1 / factor)
                                : static_cast<float>(input) / static_cast<float>(output);
  if (!(step <= kLongest)) return std::nullopt;
  kernels::ResampledAxis axis{input, std::vector<int32_t>(output)};
  const bool is_special = output == input || output == 2 * input;
  for (int64_t i = 0; i < output; ++i) {
    const int64_t source = std::min(static_cast<int64_t>(static_cast<float>(i) * step), input - 1);
    if (is_special && source != (output == input ? i : i / 2)) return std::nullopt;
    axis.sources[i] = static_cast<int32_t>(source);
  }
  return axis;
}

at::Tensor upsample_nearest(const at::Tensor& self, c10::SymIntArrayRef output_size,
                            std::optional<double> scales_h, std::optional<double> scales_w) {
  if (is_bare(self) && is_kernel_float(self.scalar_type()) && self.dim() == 4 &&
      self.is_contiguous() && output_size.size() == 2) {
    const at::IntArrayRef size = C10_AS_INTARRAYREF_SLOW(output_size);
    const auto down = nearest_sources(self.size(2), size[0], scales_h);
    const auto across = nearest_sources(self.size(3), size[1], scales_w);
    if (down && across) {
      at::Tensor result = empty_npu({self.size(0), self.size(1), size[0], size[1]},
                                    self.scalar_type(), self.device().index());
      kernels::resample(self.size(0) * self.size(1), *down, *across, read(self), write(result),
                        torch_threads());
      return result;
    }
  }
  return delegate::call<at::_ops::upsample_nearest2d>(self, output_size, scales_h, scales_w);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("upsample_nearest2d", TORCH_FN(upsample_nearest));
}

}  // namespace foothill::ops
