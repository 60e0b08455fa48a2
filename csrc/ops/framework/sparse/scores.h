// Blocks of float32 scores, for the attentions that are composed from ATen. Their last axis runs
// over keys, and a hidden key has a score of -infinity.
#pragma once

#include <limits>

#include "ops/framework/call.h"
#include "ops/framework/encoding.h"

namespace foothill::ops::sparse {

inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

// Of a row without keys, whose sum is 0. It is finite, so that merging rows gives no NaN.
inline constexpr double kLowest = std::numeric_limits<float>::lowest();

// How many queries to take at once if each has so many scores. This keeps memory linear.
int64_t queries_in_block(int64_t scores_of_each);

// A score's probability is exp(score - largest) / sum. Both have a last size of 1.
struct Softmax {
  Tensor largest;
  Tensor sum;
};

// Replaces each score with exp(score - largest). A sink is one more score of its row.
Softmax exponentiate(const Tensor& scores, const Tensor& sinks = {});

// values / sum in place, or zeros for a row without keys.
Tensor normalise(const Tensor& values, const Tensor& sum);

// Replaces each score with its probability.
Tensor to_probabilities(const Tensor& scores, const Softmax& softmax);

// Turns the gradient of the probabilities into that of the scores, in place.
Tensor to_score_gradient(const Tensor& gradient, const Tensor& probabilities, const Tensor& output,
                         const Tensor& grad_output);

// The `count` highest scores of each row, or all that there are, and their places. Of equal ones
// the earlier comes first.
TwoTensors highest(const Tensor& scores, int64_t count);

// As float32, with any rope features appended.
Tensor with_rope(const Tensor& tensor, const Tensor& rope);

// Rope inputs come in pairs, with the other sizes of their query and key.
void check_ropes(const Call& call, const Tensor& query, const Tensor& key,
                 const Argument& query_rope, const Argument& key_rope);

// Quantised queries and keys are int8 or float8_e4m3fn, or hifloat8 if the argument `name` says so.
Encoding check_codes(const Call& call, const Argument& codes, std::string_view name,
                     std::optional<int64_t> number);

// A new result that holds one value, unless it is a meta tensor.
Tensor filled(const Call& call, c10::SymIntArrayRef sizes, at::ScalarType dtype, double value = 0);

// A result with the shape and dtype of `model`, from as many values.
Tensor result_like(const Call& call, const Tensor& values, const Tensor& model);

}  // namespace foothill::ops::sparse
