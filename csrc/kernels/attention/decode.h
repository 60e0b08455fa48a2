// Widens rows of a cache that is quantised or lies in strips. Private to this folder.
#pragma once

#include <cstdint>

#include "kernels/attention/attention.h"

namespace foothill::kernels {

struct Place {
  int64_t item;
  int64_t head;
  int64_t row;
};

struct EncodedRows {
  const Cache& cache;
  Place first;
  Place first_scale;
  int64_t rows;
  int64_t features;
};

// Each row of `to` has room for whole vectors.
void decode_rows(const EncodedRows& from, float* to, int64_t stride);

}  // namespace foothill::kernels
