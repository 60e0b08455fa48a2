// Masks with a bit for each element. Element n is bit n % 8 of byte n / 8.
#pragma once

#include "ops/framework/call.h"

namespace foothill::ops {

// Fills the contiguous `bits` from bool flags. Bits beyond the flags are `padding`.
void pack_bits(const Tensor& flags, const Tensor& bits, bool padding = false);

// The first bits, as bools of that shape.
Tensor unpack_bits(const Call& call, const Tensor& bits, at::IntArrayRef sizes);

// Bad input unless it is uint8, with at least `count` bits.
void check_bits(const Call& call, const Argument& bits, const c10::SymInt& count);

}  // namespace foothill::ops
