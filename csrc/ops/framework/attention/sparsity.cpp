#include "ops/framework/attention/sparsity.h"

#include <algorithm>
#include <optional>

#include "runtime/memory/prepack.h"

namespace foothill::ops::attention {
namespace {

int64_t bounded(int64_t tokens) {
  return std::clamp(tokens, -kernels::Band::kUnbounded, kernels::Band::kUnbounded);
}

// Below the square come the rows for a prefix, which keep their left half.
int64_t kept_columns(int64_t row) {
  return row < kCompressedSize ? row + 1 : kCompressedSize / 2;
}

// With no early exit these loops vectorise, for programs that build their mask anew for each call.
bool is_split_at(const uint8_t* flags, int64_t kept) {
  uint8_t left = 0;
  uint8_t right = 1;
  for (int64_t i = 0; i < kept; ++i) left = std::max(left, flags[i]);
  for (int64_t i = kept; i < kCompressedSize; ++i) right = std::min(right, flags[i]);
  return left == 0 && right != 0;
}

struct MaskFlaw {
  int64_t row = 0;
  int64_t column = 0;
};

std::optional<MaskFlaw> first_flaw(const Tensor& mask) {
  const auto* first = static_cast<const uint8_t*>(mask.const_data_ptr());
  const int64_t step = mask.stride(-1);
  for (int64_t row = 0; row < mask.size(-2); ++row) {
    const uint8_t* flags = first + row * mask.stride(-2);
    const int64_t kept = kept_columns(row);
    if (step == 1 && is_split_at(flags, kept)) continue;
    for (int64_t column = 0; column < kCompressedSize; ++column) {
      if ((flags[column * step] == 0) != (column < kept)) return MaskFlaw{row, column};
    }
  }
  return std::nullopt;
}

}  // namespace

Sparsity::Sparsity(int64_t mode, int64_t pre, int64_t next)
    : mode(mode), pre(bounded(pre)), next(bounded(next)) {}

void Sparsity::check_counts(const Call& call) const {
  if (mode != kMaskInBand && mode != kBandFromBottom && mode < kLastInBand) return;
  call.refuse_unless(pre + next >= 0, rules::kAttentionEmptyBand, pre, " before and ", next,
                     " after in sparse_mode ", mode);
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

void check_compressed_mask(const Call& call, const Tensor& mask, int64_t mode) {
  const int64_t rows = mode == kPrefix ? kCompressedSize + kCompressedSize / 2 : kCompressedSize;
  const bool fits = has_compressed_shape(mask, rows);
  call.refuse_unless(fits, rules::kAttentionSquareMaskShape, mask.sym_sizes(), " in sparse_mode ",
                     mode);
  if (!fits || mask.is_meta()) return;
  // Reading 4 MiB costs more than a decoding step does, so the verdict lasts until a write.
  const std::optional<MaskFlaw> flaw =
      *runtime::prepacked(mask, {}, sizeof(MaskFlaw), [&] { return first_flaw(mask); });
  if (!flaw) return;
  call.refuse(rules::kAttentionSquareMaskPattern,
              flaw->column < kept_columns(flaw->row) ? "True" : "False", " at [", flaw->row, ", ",
              flaw->column, "]");
}

}  // namespace foothill::ops::attention
