// im2col as a virtual matrix. It is never stored whole: GEMM reads a block at a time, straight into
// its packed panels.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/conv/convolution.h"
#include "kernels/gemm/matmul.h"

namespace foothill::kernels {

std::vector<int64_t> offsets_in(const Extent& extent, const std::vector<Extent>& places);

// There is one matrix for each group. Its row (channel, tap) and column (image, q), for q in
// `grid`, holds that channel at q * step + taps[tap], or zero if this is outside the image.
struct Im2col {
  Input images;  // [batch, groups * channels, extent...]
  int64_t batch;
  int64_t groups;
  int64_t channels;
  Extent extent;
  Extent grid;
  Extent step;
  std::vector<Extent> taps;  // On every axis, the first is the least and the last the greatest.
  std::vector<int64_t> shifts = offsets_in(extent, taps);

  int64_t rows() const { return channels * std::ssize(taps); }
  int64_t columns() const { return batch * volume(grid); }
};

Im2col im2col_of(const ConvolutionShape& shape, Input input);

// As read_block() does for a matrix in memory.
void read_im2col(const Im2col& im2col, const Block& block, float* to, int64_t stride);

// The operand for a reader of `data`.
inline Operand operand_of(Input data, const BlockReader& read) {
  return NarrowReader{read, data.precision};
}

inline Operand transposed_operand_of(Input data, const BlockReader& read) {
  return TransposedReader{read, data.precision};
}

template <class Body>
void for_each_index(const Extent& extent, const Body& body) {
  for (int64_t z = 0; z < extent[0]; ++z) {
    for (int64_t y = 0; y < extent[1]; ++y) {
      for (int64_t x = 0; x < extent[2]; ++x) body(Extent{z, y, x});
    }
  }
}

// Calls body(line, index in line, items before, count) on [first, first + count), cut into lines.
template <class Body>
void for_each_line(int64_t first, int64_t count, int64_t line_length, const Body& body) {
  int64_t line = first / line_length;
  int64_t at = first % line_length;
  for (int64_t done = 0; done < count; ++line, at = 0) {
    const int64_t length = std::min(count - done, line_length - at);
    body(line, at, done, length);
    done += length;
  }
}

}  // namespace foothill::kernels
