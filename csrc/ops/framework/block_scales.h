// Scales that are shared by blocks of values: finding them, and applying them again.
//
// A microscaling (MX) scale is a power of two, stored in a byte as its exponent plus 127. An axis
// of n blocks holds ceil(n / 2) of them, and a new last axis of 2 holds each pair.
// Everything here works on meta tensors too.
#pragma once

#include "ops/framework/quantizers.h"

namespace foothill::ops {

inline constexpr int64_t kMxBlock = 32;
inline constexpr int64_t kDualLevelBlock = 512;  // The values that share a float32 scale as well.
inline constexpr int64_t kFloat4E2M1Number = 296;

// How many blocks cover `size` values. The last may be short.
inline c10::SymInt blocks_in(const c10::SymInt& size, int64_t block) {
  return (size + (block - 1)) / block;
}

struct Microscaling {
  Encoding to;
  bool never_saturate = false;  // See kernels::BlockScaling.
  Rounding rounding = Rounding::kNearest;
  int64_t block = kMxBlock;
};

// Checks the arguments that MX operators share. The codes of a float4 type go into uint8.
Microscaling microscaling_of(const Call& call, int64_t dst_type, std::string_view round_mode,
                             int64_t scale_alg, double dst_type_max = 0);

// The sizes of the MX scales for blocks along `axis`.
c10::SymDimVector mx_scale_sizes(c10::SymIntArrayRef sizes, int64_t axis, int64_t block = kMxBlock);

// The values as float32, each divided by its scale, and the uint8 scales of the blocks along
// `axis`.
TwoTensors mx_scaled(const Call& call, const Tensor& values, int64_t axis, const Microscaling& how);

// The codes of those values, and the scales.
Quantized mx_quantized(const Call& call, const Tensor& values, int64_t axis,
                       const Microscaling& how);

// The same along the rows, which are the last axis but one, with blocks that start afresh in each
// group. The scales have rows / 64 + groups pairs, and those of group g start at pair
// begin(g) / 64 + g. What no group covers is zero. An absent list gives plain mx_quantized().
Quantized mx_quantized_groups(const Call& call, const Tensor& values, const Argument& group_ends,
                              const Microscaling& how);

// A block of the last two axes.
struct BlockShape {
  int64_t rows;
  int64_t columns;
};

// The largest magnitude in each block, as float32.
Tensor block_maxima(const Call& call, const Tensor& values, BlockShape block);

// The codes of values / scales, with one float32 scale for each block. A scale of 0 gives zeros.
Tensor encoded_blocks(const Call& call, const Tensor& values, const Tensor& scales,
                      BlockShape block, const Encoding& to, Rounding rounding = Rounding::kNearest);

// Codes, and the float32 scale max |block| / top of each block.
Quantized quantized_blocks(const Call& call, const Tensor& values, BlockShape block,
                           const Encoding& to, float top);

// The way back.

// Codes as contiguous float32. Those that share an element are neighbours along the last axis.
Tensor decoded(const Call& call, const Tensor& codes, const Encoding& encoding);

// Whether a tensor holds MX scales, by its own dtype or by the argument `number_name`.
bool holds_mx_scales(const Call& call, const Argument& scales, std::string_view number_name,
                     std::optional<int64_t> number);

// Scales as float32: floats as they are, a byte as an MX scale, and an int64 as a packed one.
Tensor scale_values(const Call& call, const Tensor& scales);

// Moves the pairs of MX scales back into `axis`, which counts as in the tensor that they scale.
Tensor unpaired(const Tensor& scales, int64_t axis);

// Repeats each scale along `axis` for its block, up to `size` values.
Tensor spread(const Tensor& scales, int64_t axis, int64_t block, const c10::SymInt& size);

}  // namespace foothill::ops
