// Dropout's pattern, which depends only on the seed, the offset and each score's number.
#pragma once

#include <cstdint>

#include "kernels/attention/attention.h"

namespace foothill::kernels {

// Zeroes, or divides by `keep`, the values of scores `first` and on. Like the row functions of
// softmax.h, it works in whole vectors.
void drop_scores(const Dropout& dropout, int64_t first, float* values, int64_t count);

// The same pattern as bits, for the first 8 * `bytes` scores.
void draw_dropout_bits(const Dropout& dropout, uint8_t* bits, int64_t bytes);

}  // namespace foothill::kernels
