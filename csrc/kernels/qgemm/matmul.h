// Quantised GEMM with prepacked weights: int8 by int8 in exact int32, and floats by weights that
// are dequantised on the fly.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/gemm/matrix.h"
#include "kernels/quantize/codes.h"

namespace foothill::kernels {

// A [k][n] matrix of codes, stored that way or, if `transposed`, as [n][k].
struct CodeMatrix {
  CodeInput codes;
  int64_t k = 0;
  int64_t n = 0;
  bool transposed = false;
};

// With sums = a x b + bias, exact in int32, the epilogue gives the sums themselves or
//   sums * scale * row_scale + addend
// where each step rounds to float32. Vectors have n elements, except row_scale with m.
struct Int8Matmul {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  const int8_t* a = nullptr;  // [m][k]
  const void* packed_b = nullptr;
  const int32_t* bias = nullptr;     // Optional.
  const float* scale = nullptr;      // Unused for int32 results.
  const float* row_scale = nullptr;  // Optional.
  const float* addend = nullptr;     // Optional.
  Output output;                     // [m][n]
  CodeOutput integer_output;         // int8 or int32, in the place of `output`.
};

// Identifies the format of prepacked int8 weights, which depends on the instruction set. Never 0.
int64_t int8_layout();

// `b` is int8 or int4. `packed` needs the alignment of int32.
int64_t packed_int8_matrix_bytes(int64_t k, int64_t n);
void pack_int8_matrix(const CodeMatrix& b, void* packed, const Threads& threads = {});
void int8_matmul(const Int8Matmul& matmul, const Threads& threads = {});

// x * ((weight + offset) * scale) + bias, in float32. Row i of the weight takes row i / group_size
// of the scale and the offset, which have n columns.
struct WeightOnlyMatmul {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  InputMatrix x;
  const void* packed_weight = nullptr;
  Code code = Code::kInt8;  // Any of eight bits or fewer.
  int64_t group_size = 1;
  Input scale;
  Input offset;  // Optional.
  Input bias;    // Optional.
  Output output;
};

int64_t packed_weight_only_bytes(int64_t k, int64_t n);
void pack_weight_only(const CodeMatrix& weight, void* packed, const Threads& threads = {});
void weight_only_matmul(const WeightOnlyMatmul& job, const Threads& threads = {});

}  // namespace foothill::kernels
