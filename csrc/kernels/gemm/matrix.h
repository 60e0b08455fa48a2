// Strided batches of matrices, and the copying of their blocks to and from dense float32.
#pragma once

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "kernels/common/buffer.h"

namespace foothill::kernels {

// Strides count elements. A stride of 0 broadcasts an input.
template <class Void>
struct Matrix {
  Buffer<Void> data;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  int64_t batch_stride = 0;

  Matrix transposed() const { return {data, column_stride, row_stride, batch_stride}; }

  // The same matrices, starting from the given element.
  Matrix from(int64_t batch, int64_t row, int64_t column) const {
    return {data + (batch * batch_stride + row * row_stride + column * column_stride), row_stride,
            column_stride, batch_stride};
  }
};

using InputMatrix = Matrix<const void>;
using OutputMatrix = Matrix<void>;

// A rectangle within one matrix of a batch.
struct Block {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  bool operator==(const Block&) const = default;
};

// c = alpha * sums + beta * addend, computed in float32 and rounded once. The addend is not read
// if it is absent or beta is 0. It may be c itself, but may not overlap c in any other way.
struct Epilogue {
  OutputMatrix c;
  float alpha = 1;
  float beta = 0;
  InputMatrix addend = {};

  bool has_addend() const { return addend.data && beta != 0; }
  Epilogue transposed() const { return {c.transposed(), alpha, beta, addend.transposed()}; }
};

// No instruction set has vectors of more floats.
inline constexpr int64_t kMaxLanes = 16;

using AlignedFloats = hwy::AlignedFreeUniquePtr<float[]>;

inline AlignedFloats allocate_floats(int64_t count) {
  AlignedFloats memory = hwy::AllocateAligned<float>(std::max<int64_t>(count, 1));
  if (!memory) throw std::bad_alloc();
  return memory;
}

// Widens a block to rows that lie `stride` floats apart. Each row is padded with zeros to whole
// vectors, so a stride of round_up(block.columns, kMaxLanes) is always enough.
void read_block(const InputMatrix& from, const Block& block, float* to, int64_t stride);

// Applies the epilogue to one block of sums, whose rows must be readable to whole vectors.
void write_block(const Epilogue& to, const Block& block, const float* sums, int64_t stride);

}  // namespace foothill::kernels
