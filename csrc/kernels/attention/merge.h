// Joins attentions of the same queries over different keys, as ring attention needs.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// The weight of a row is sum * exp(largest). Without sums, `largest` is a log-sum-exp.
struct PartialAttention {
  Input output;  // Dense [rows, features].
  const float* largest = nullptr;
  const float* sums = nullptr;
};

struct Merge {
  std::vector<PartialAttention> parts;
  int64_t rows = 0;
  int64_t features = 0;
  // Row r has its statistics at places[r] * copies, or else at r * copies, repeated `copies` times.
  const int64_t* places = nullptr;
  int64_t copies = 1;
};

// A part of weight 0 is not read, and a row that has only such parts is zero. `largest` and `sums`
// are as the parts' are, and may be null.
void merge_attentions(const Merge& merge, Output output, float* largest, float* sums,
                      const Threads& threads = {});

}  // namespace foothill::kernels
