// Which keys a query sees: sparse modes and their masks.
#pragma once

#include <cstdint>

#include "kernels/attention/attention.h"
#include "ops/framework/attention/layout.h"

namespace foothill::ops::attention {

enum SparseMode : int64_t {
  kMaskInBand,
  kMaskAlone,
  kCausalFromTop,
  kCausalFromBottom,
  kBandFromBottom,
  kPrefixWithFullMask,
  kPrefix,
  kLastInBand,
  kFirstInBand,
};

inline constexpr int64_t kUnlimitedTokens = 2147483647;
inline constexpr int64_t kCompressedSize = 2048;

struct Sparsity {
  Sparsity(int64_t mode, int64_t pre, int64_t next);

  // Such a mode says everything by itself. Its mask is a fixed pattern, which the card tiles.
  bool has_compressed_mask() const { return mode >= kCausalFromTop && mode != kPrefixWithFullMask; }

  void check_counts(const Call& call) const;

  // Of sequence `index` among `count`.
  kernels::Band band(const kernels::Sequence& sequence, int64_t index, int64_t count) const;
  bool is_in_band(int64_t index, int64_t count) const;

  int64_t mode;
  int64_t pre;
  int64_t next;
};

// A full mask broadcasts to [B, N, Sq, Skv], with its keys in the place of features.
Layout mask_layout(const Tensor& mask);

// Along one of those four axes.
c10::SymInt size_of_mask(const Tensor& mask, int64_t axis);

// Leading sizes of 1 are allowed.
bool has_compressed_shape(const Tensor& mask, int64_t rows = kCompressedSize);

void check_compressed_mask(const Call& call, const Tensor& mask, int64_t mode);

}  // namespace foothill::ops::attention
