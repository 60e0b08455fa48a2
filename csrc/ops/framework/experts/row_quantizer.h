// Quantises tokens with scales that are measured, as they travel to their experts.
#pragma once

#include "ops/framework/quantizers.h"

namespace foothill::ops {

// With `a` the largest magnitude and `top` the largest value of the encoding, a scale is:
enum class Scales {
  kRows,         // a / top for each row.
  kBlocks,       // a / top for each 128 columns.
  kPowersOfTwo,  // The same, rounded up to a power of two.
  kMx,           // 2^(floor(log2 a) - floor(log2 top)) for each 32 columns, as an E8M0 byte.
  kMxRoundedUp,  // a / top for each 32 columns, rounded up to a power of two, as an E8M0 byte.
};

struct RowQuantizer {
  Encoding to = kInt8;
  Scales scales = Scales::kRows;
  float least_magnitude = 0;  // Raises `a`, where scales are rounded up.

  bool is_mx() const { return scales == Scales::kMx || scales == Scales::kMxRoundedUp; }

  // The codes, and the scales: [rows], or [rows, blocks], padded for MX to an even number.
  Quantized operator()(const Call& call, const Tensor& values) const;
};

}  // namespace foothill::ops
