// The row-wise steps of attention: online softmax and its gradient, masking and dropout.
// Every row of floats has room for whole vectors.
#pragma once

#include <cstdint>

#include "kernels/attention/attention.h"

namespace foothill::kernels {

// One step of the online softmax. Takes in `count` more scores, yet to be multiplied by a positive
// `scale`, and replaces each with exp(score - largest). If `largest` grows, `weighted`, which
// earlier such weights have gone into, is scaled down to match.
void extend_softmax(RowSoftmax& state, float scale, float* scores, int64_t count, float* weighted,
                    int64_t features);

// Divides each row of `weighted` by its sum, unless that is 0.
void normalise_rows(const RowSoftmax* states, int64_t rows, float* weighted, int64_t stride,
                    int64_t features);

// Turns such scores into probabilities p, and the gradients of p into those of the scores:
// p * (gradient - mean_gradient), where that mean is weighted by p over the whole row.
void differentiate_softmax(RowSoftmax softmax, float scale, float mean_gradient, float* scores,
                           float* gradients, int64_t count);

// Sets a score to -infinity where its flag is not 0.
void exclude_scores(const uint8_t* flags, float* scores, int64_t count);

// Divides value i by `keep` with that probability, and otherwise zeroes it. Which of the two
// depends only on `stream` and `first + i`.
void drop_at_random(uint64_t stream, int64_t first, float keep, float* values, int64_t count);

}  // namespace foothill::kernels
