#include "ops/npu/attention/sparsity.h"

#include <algorithm>

namespace foothill::ops::attention {
namespace {

int64_t bounded(int64_t tokens) {
  return std::clamp(tokens, -kernels::Band::kUnbounded, kernels::Band::kUnbounded);
}

}  // namespace

Sparsity::Sparsity(int64_t mode, int64_t pre, int64_t next)
    : mode(mode), pre(bounded(pre)), next(bounded(next)) {}

void Sparsity::check_counts(const Call& call) const {
  if (mode != kMaskInBand && mode != kBandFromBottom && mode < kLastInBand) return;
  call.refuse_unless(pre + next >= 0, kOpsParam, "the band of sparse_mode ", mode,
                     " must not be empty, but it has ", pre, " tokens before and ", next, " after");
}

kernels::Band Sparsity::band(const kernels::Sequence& sequence, int64_t index,
                             int64_t count) const {
  const int64_t excess = sequence.keys - sequence.queries;
  if (mode == kMaskInBand) return {-pre, next};
  if (mode == kMaskAlone) return {};
  if (is_in_band(index, count)) return {excess - pre, excess + next};
  return {.high = mode == kCausalFromTop || mode == kFirstInBand ? 0 : excess};
}

bool Sparsity::is_in_band(int64_t index, int64_t count) const {
  return mode == kBandFromBottom || (mode == kLastInBand && index == count - 1) ||
         (mode == kFirstInBand && index == 0);
}

Layout mask_layout(const Tensor& mask) {
  return Layout(mask.dim() == 2 ? "SD" : mask.dim() == 3 ? "BSD" : "BNSD");
}

c10::SymInt size_of_mask(const Tensor& mask, int64_t axis) {
  if (axis >= 2) return mask.sym_size(axis - 4);
  return mask.dim() > 2 + axis ? mask.sym_size(axis) : 1;
}

bool has_compressed_shape(const Tensor& mask, int64_t rows) {
  return mask.dim() >= 2 && mask.dim() <= 4 && mask.sym_size(-2) == rows &&
         mask.sym_size(-1) == kCompressedSize && mask.sym_numel() == rows * kCompressedSize;
}

// Reading all 4 MB would cost more than a decoding step does. A few rows show the usual mistakes:
// an inverted or transposed mask, or a diagonal that is off by one.
void check_compressed_mask(const Call& call, const Tensor& mask, int64_t mode) {
  constexpr int64_t kHalf = kCompressedSize / 2;
  const int64_t rows = mode == kPrefix ? kCompressedSize + kHalf : kCompressedSize;
  const bool fits = has_compressed_shape(mask, rows);
  call.refuse_unless(fits, kOpsParam, "atten_mask must have shape [", rows, ", ", kCompressedSize,
                     "] in sparse_mode ", mode, ", but got ", mask.sym_sizes());
  if (!fits || mask.is_meta()) return;
  const int64_t step = mask.stride(-1);
  for (const int64_t row : {int64_t{0}, kHalf, rows - 1}) {
    const auto* flags = static_cast<const uint8_t*>(mask.const_data_ptr()) + row * mask.stride(-2);
    const int64_t kept = row < kCompressedSize ? row + 1 : kHalf;
    int64_t column = 0;
    while (column < kept && flags[column * step] == 0) ++column;
    while (column >= kept && column < kCompressedSize && flags[column * step] != 0) ++column;
    if (column == kCompressedSize) continue;
    return call.refuse(kOpsValue, "in sparse_mode ", mode, ", row ", row,
                       " of atten_mask must be False in its first ", kept,
                       " columns and True in the others, but column ", column, " is not");
  }
}

}  // namespace foothill::ops::attention
