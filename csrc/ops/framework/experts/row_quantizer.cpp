#include "ops/framework/experts/row_quantizer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "ops/framework/block_scales.h"

namespace foothill::ops {
namespace {

constexpr int64_t kFloat8Block = 128;
constexpr int kMantissaBits = 23;

// Divides the block by its scale, a / top rounded up to a power of two, and returns that.
float scale_by_power_of_two(const RowQuantizer& quantizer, std::span<float> block, bool from_half) {
  constexpr uint32_t kMantissa = (1U << kMantissaBits) - 1;
  uint32_t most = std::bit_cast<uint32_t>(quantizer.least_magnitude);
  // The card measures float16 for MX in the precision of bfloat16. As integers, magnitudes keep
  // their order and NaN is the largest.
  const uint32_t kept = from_half && quantizer.is_mx() ? 0x7FFF0000 : 0x7FFFFFFF;
  for (const float value : block) most = std::max(most, std::bit_cast<uint32_t>(value) & kept);
  float scale = std::bit_cast<float>(most) / largest(quantizer.to.quantized_code());
  if (std::isfinite(scale)) {
    scale = std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + kMantissa) & ~kMantissa);
  }
  for (float& value : block) value = scale == 0 ? 0 : value / scale;
  return scale;
}

Quantized by_powers_of_two(const Call& call, const RowQuantizer& quantizer, const Tensor& values) {
  const bool mx = quantizer.is_mx();
  const int64_t size = mx ? kMxBlock : kFloat8Block;
  const c10::SymInt blocks =
      mx ? blocks_in(values.sym_size(1), 2 * size) * 2 : blocks_in(values.sym_size(1), size);
  const Tensor scales = call.empty({values.sym_size(0), blocks}, mx ? at::kByte : at::kFloat);
  if (call.is_meta() || values.numel() == 0)
    return {empty_codes(call, values.sym_sizes(), quantizer.to), scales};

  const Tensor rows = call.empty(values.sizes(), at::kFloat).copy_(values);
  const int64_t width = rows.size(1);
  const int64_t room = scales.size(1);
  auto* first = rows.mutable_data_ptr<float>();
  void* to = scales.zero_().mutable_data_ptr();
  at::parallel_for(0, rows.size(0), (1 << 15) / width + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i * size < width; ++i) {
        const std::span block(first + row * width + i * size, std::min(size, width - i * size));
        const float scale =
            scale_by_power_of_two(quantizer, block, values.scalar_type() == at::kHalf);
        if (mx) {
          static_cast<uint8_t*>(to)[row * room + i] =
              std::bit_cast<uint32_t>(scale) >> kMantissaBits;
        } else {
          static_cast<float*>(to)[row * room + i] = scale;
        }
      }
    }
  });
  return {encoded(call, rows, quantizer.to), scales};
}

}  // namespace

Quantized RowQuantizer::operator()(const Call& call, const Tensor& values) const {
  const float top = largest(to.quantized_code());
  if (scales == Scales::kRows) return quantized_rows(call, values, to, top);
  if (scales == Scales::kBlocks) {
    return quantized_blocks(call, values.to(at::kFloat), {1, kFloat8Block}, to, top);
  }
  if (scales != Scales::kMx) return by_powers_of_two(call, *this, values);
  const auto [codes, pairs] = mx_quantized(call, values, 1, {to});
  return {codes, pairs.flatten(1)};
}

}  // namespace foothill::ops
