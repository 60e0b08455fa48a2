#include "ops/framework/experts/row_quantizer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"

namespace foothill::ops {
namespace {

constexpr int64_t kMxBlock = 32;
constexpr int64_t kFloat8Block = 128;
constexpr int kMantissaBits = 23;

// Divides the block by its scale, which it returns.
float scale_block(const RowQuantizer& quantizer, std::span<float> block, bool from_half) {
  constexpr uint32_t kMantissa = (1U << kMantissaBits) - 1;
  uint32_t most = std::bit_cast<uint32_t>(quantizer.least_magnitude);
  // The card measures float16 for MX in the precision of bfloat16. As integers, magnitudes keep
  // their order and NaN is the largest.
  const uint32_t kept = from_half && quantizer.is_mx() ? 0x7FFF0000 : 0x7FFFFFFF;
  for (const float value : block) most = std::max(most, std::bit_cast<uint32_t>(value) & kept);
  float scale = std::bit_cast<float>(most) / largest(quantizer.to.quantized_code());
  if (quantizer.scales != Scales::kBlocks && std::isfinite(scale)) {
    scale = std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + kMantissa) & ~kMantissa);
  }
  for (float& value : block) value = scale == 0 ? 0 : value / scale;
  return scale;
}

void scale_each_block(const RowQuantizer& quantizer, const Tensor& rows, bool from_half,
                      const Tensor& scales) {
  const int64_t width = rows.size(1);
  const int64_t size = quantizer.is_mx() ? kMxBlock : kFloat8Block;
  const int64_t blocks = scales.size(1);
  auto* values = rows.mutable_data_ptr<float>();
  void* to = scales.mutable_data_ptr();
  at::parallel_for(0, scales.numel(), (1 << 15) / size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const std::span row(values + i / blocks * width, width);
      const int64_t first = std::min(i % blocks * size, width);
      if (first == width) continue;
      const float scale =
          scale_block(quantizer, row.subspan(first, std::min(size, width - first)), from_half);
      if (quantizer.is_mx()) {
        static_cast<uint8_t*>(to)[i] = std::bit_cast<uint32_t>(scale) >> kMantissaBits;
      } else {
        static_cast<float*>(to)[i] = scale;
      }
    }
  });
}

}  // namespace

TwoTensors RowQuantizer::operator()(const Call& call, const Tensor& values) const {
  const c10::SymInt width = values.sym_size(1);
  c10::SymDimVector sizes{values.sym_size(0)};
  if (is_mx()) {
    sizes.push_back((width + (2 * kMxBlock - 1)) / (2 * kMxBlock) * 2);
  } else if (scales != Scales::kRows) {
    sizes.push_back((width + (kFloat8Block - 1)) / kFloat8Block);
  }
  Tensor codes = call.empty(packed_sizes(call, values.sym_sizes(), to), to.storage);
  Tensor measured = call.empty(sizes, is_mx() ? at::kByte : at::kFloat);
  if (call.is_meta()) return {codes, measured};
  measured.zero_();
  if (codes.numel() == 0) return {codes, measured};

  const Code code = to.quantized_code();
  if (scales == Scales::kRows) {
    kernels::quantize_rows(read(values.contiguous()),
                           {.rows = values.size(0),
                            .columns = values.size(1),
                            .bottom = lowest(code),
                            .top = largest(code),
                            .scale = measured.mutable_data_ptr<float>()},
                           write_codes(codes, to), torch_threads());
    return {codes, measured};
  }
  const Tensor rows = call.empty(values.sizes(), at::kFloat).copy_(values);
  if (scales == Scales::kMx) {
    kernels::scale_blocks({.values = rows.mutable_data_ptr<float>(),
                           .rows = rows.size(0),
                           .columns = rows.size(1),
                           .block = kMxBlock,
                           .code = code,
                           .exponents = measured.mutable_data_ptr<uint8_t>()},
                          torch_threads());
  } else {
    scale_each_block(*this, rows, values.scalar_type() == at::kHalf, measured);
  }
  kernels::encode(read(rows), write_codes(codes, to), rows.numel(), torch_threads());
  return {codes, measured};
}

}  // namespace foothill::ops
