// Dropout in two steps, for the operators that return their mask.
#pragma once

#include "ops/framework/call.h"

namespace foothill::ops {

void check_probability(const Call& call, std::string_view name, double probability);

// Bools that are true with the probability `keep`, from the device's generator.
Tensor draw_kept(const Call& call, at::IntArrayRef sizes, double keep);

// x / keep where a flag is set and 0 elsewhere, as a contiguous tensor of x's dtype.
Tensor apply_dropout(const Call& call, const Tensor& x, const Tensor& flags, double keep);

// The flags in a uint8 mask that has a byte for each element of x, and may be longer.
void check_byte_mask(const Call& call, const Argument& mask, const Tensor& x);
Tensor read_byte_mask(const Tensor& mask, const Tensor& x);

}  // namespace foothill::ops
