// The steps of attention that work along one row. Every row has room for whole vectors.
#pragma once

#include <cstdint>
#include <limits>

namespace foothill::kernels {

struct RunningSoftmax {
  float largest = -std::numeric_limits<float>::infinity();
  float sum = 0;  // Of exp(score - largest).
};

// Takes in `count` more scores, and replaces each with exp(score - largest). If `largest` grows,
// `weighted`, which earlier such weights have gone into, is scaled down to match.
void extend_softmax(RunningSoftmax& state, float* scores, int64_t count, float* weighted,
                    int64_t features);

// Turns scores into probabilities p, and the gradients of p into those of the scores:
// p * (gradient - mean_gradient), where that mean is weighted by p over the whole row.
void differentiate_softmax(float log_sum_exp, float mean_gradient, float* scores, float* gradients,
                           int64_t count);

}  // namespace foothill::kernels
