// Moves whole rows of contiguous matrices, as routing tokens to experts and back does.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

inline constexpr int64_t kNoRow = -1;

// Row i of `to` is row sources[i] of `from`, or zeros for kNoRow.
void gather_rows(const void* from, std::span<const int64_t> sources, int64_t row_bytes, void* to,
                 const Threads& threads = {});

// A sparse matrix, built a row at a time.
struct RowMix {
  struct Term {
    int64_t row;
    float weight;
  };

  std::vector<Term> terms;
  std::vector<int64_t> starts = {0};  // Row i has the terms from starts[i] to starts[i + 1].

  int64_t rows() const { return std::ssize(starts) - 1; }
  void end_row() { starts.push_back(std::ssize(terms)); }
  RowMix transposed(int64_t columns) const;
};

// to = mix x from, summed in float32 in the terms' order. Both have one precision.
void mix_rows(const RowMix& mix, Input from, int64_t width, Output to, const Threads& threads = {});

// dots[i] = row i / per_row of `a` . row sources[i] of `b`, or 0 for kNoRow.
void dot_rows(Input a, int64_t per_row, Input b, std::span<const int64_t> sources, int64_t width,
              float* dots, const Threads& threads = {});

}  // namespace foothill::kernels
