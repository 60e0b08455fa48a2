// The tokens of one row that are still in the running, and the filters that thin them out.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/framework/call.h"

namespace foothill::ops::sampling {

struct Candidate {
  uint32_t rank;  // Rises with the logit. NaN ranks highest, as in torch.sort.
  int32_t token;
  float weight;
};

using Candidates = std::vector<Candidate>;

// Two orders of a stable sort: equal logits keep the order of their tokens in both.
struct Rising {
  bool operator()(const Candidate& a, const Candidate& b) const {
    return a.rank != b.rank ? a.rank < b.rank : a.token < b.token;
  }
};
struct Falling {
  bool operator()(const Candidate& a, const Candidate& b) const {
    return a.rank != b.rank ? a.rank > b.rank : a.token < b.token;
  }
};

// It is [batch, vocabulary], and tokens fit an int32.
void check_logits(const Call& call, const Argument& logits);

// The tokens of the k largest logits, and of any equal to the last, in the order of the row.
Candidates top_k_with_ties(std::span<const float> logits, int64_t k);

// Weighs each as exp(logit - the largest), and returns the sum. There is at least one.
double weigh(Candidates& candidates, std::span<const float> logits);

// How many of the first candidates in that order weigh at most `bound` together. They are moved to
// the front, and the next one follows them. It takes linear time, where sorting would not.
template <class Order>
int64_t select_by_weight(Candidates& candidates, double bound);

}  // namespace foothill::ops::sampling
