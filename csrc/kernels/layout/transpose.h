// Batched matrix transposition, which also converts between NCHW and NHWC.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/threads.h"

namespace foothill::kernels {

// [batch, rows, columns], to be copied as [batch, columns, rows].
struct Transposition {
  int64_t element_size;  // 1, 2, 4, 8 or 16 bytes.
  int64_t batch;
  int64_t rows;
  int64_t columns;

  // Any other shape moves an element at a time.
  bool suits_vectors() const {
    return element_size <= 4 && std::min(rows, columns) * element_size >= 16;
  }
};

void transpose(const Transposition& shape, const void* from, void* to, const Threads& threads = {});

}  // namespace foothill::kernels
