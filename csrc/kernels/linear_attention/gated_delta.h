// The gated delta rule. Each head has a state S of [value_features, features], and for each token
//   S = S * exp(g + gk),  S += beta * (value - S key) key^T,  output = scale * S query.
// The state stays in float32 through a sequence.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention/attention.h"

namespace foothill::kernels {

struct DeltaSequence {
  int64_t first = 0;
  int64_t length = 0;
  int64_t slot = 0;  // Of the state that it starts from.
};

// Each run of heads / key_heads value heads shares one head of the query and key.
struct GatedDelta {
  int64_t heads;
  int64_t key_heads;
  int64_t features;
  int64_t value_features;
  std::vector<DeltaSequence> sequences;
  InputHeads query;  // Rows are tokens.
  InputHeads key;
  InputHeads value;
  InputHeads gk;      // May be absent, as may the next two.
  const float* g;     // [tokens, heads]
  const float* beta;  // The same.
  float scale;
  const int64_t* slots;  // For each token, where the state after it is stored, or -1.
};

// `states` has a batch item for each slot. The sequences take their turns in order.
void gated_delta_rule(const GatedDelta& rule, const OutputHeads& states, const OutputHeads& output,
                      const Threads& threads = {});

}  // namespace foothill::kernels
