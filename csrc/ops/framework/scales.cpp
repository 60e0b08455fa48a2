#include "ops/framework/scales.h"

#include <algorithm>

#include "kernels/elementwise/convert.h"
#include "kernels/quantize/packed_scale.h"
#include "ops/framework/buffers.h"

namespace foothill::ops {
namespace {

bool holds_packed_scales(const Tensor& tensor) {
  return tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kUInt64;
}

}  // namespace

std::vector<float> floats_of(const Tensor& tensor, int64_t count) {
  if (!tensor.defined()) return {};
  const Tensor source = tensor.contiguous();
  std::vector<float> values(source.numel());
  if (holds_packed_scales(source)) {
    const auto* words = static_cast<const int64_t*>(source.const_data_ptr());
    std::transform(words, words + source.numel(), values.begin(), kernels::scale_of);
  } else {
    const Tensor floats = is_kernel_float(source.scalar_type()) ? source : source.to(at::kFloat);
    kernels::convert(read(floats), {values.data()}, source.numel());
  }
  if (values.size() == 1) values.resize(count, float{values[0]});
  return values;
}

std::vector<float> offsets_of(const Tensor& scale, const Tensor& offset, int64_t count) {
  std::vector<float> offsets = floats_of(offset, count);
  if (!holds_packed_scales(scale)) return offsets;
  offsets.resize(count);
  const Tensor packed = scale.contiguous();
  const auto* words = static_cast<const int64_t*>(packed.const_data_ptr());
  for (int64_t i = 0; i < count; ++i) {
    offsets[i] += kernels::offset_of(words[packed.numel() == 1 ? 0 : i]);
  }
  return offsets;
}

}  // namespace foothill::ops
