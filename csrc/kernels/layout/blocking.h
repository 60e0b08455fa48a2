// Moves elements between row-major order and the card's blocked layouts.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/threads.h"

namespace foothill::kernels {

// Every layout cuts one axis, here called channels, into blocks that become the innermost axis.
// Element (n, c, p) of the plain array lies at
//   n * batch_stride + c / block * block_stride + offset(p) + c % block.
struct Blocking {
  int64_t element_size;  // 1, 2, 4, 8 or 16 bytes. All else counts elements.
  int64_t batch;
  int64_t channels;
  int64_t positions;
  // The plain array is [batch, positions, channels] if set. If not it is [batch, channels,
  // positions], and `block` must be 16.
  bool channels_last;

  int64_t block;
  int64_t batch_stride;
  int64_t block_stride;
  int64_t position_stride;
  // Positions come in planes, between which the stride differs. Unused if channels are last.
  int64_t plane;
  int64_t plane_stride;

  // Packing writes zeros from each count up to its padded one.
  int64_t padded_batch;
  int64_t padded_channels;
  int64_t padded_positions;  // Beyond `positions` only if channels are last.
};

void pack(const Blocking& blocking, const void* plain, void* blocked, const Threads& threads = {});
void unpack(const Blocking& blocking, const void* blocked, void* plain,
            const Threads& threads = {});

// [batch, rows, columns], to be copied as [batch, columns, rows].
struct Transposition {
  int64_t element_size;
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
