// Layout conversion between row-major order and Ascend's blocked formats, as oneDNN's reorder does
// for nChw16c. These are plain loops: only to_physical and from_physical use them.
#pragma once

#include <cstdint>

#include "kernels/common/threads.h"

namespace foothill::kernels {

// Every format cuts one axis, here called channels, into blocks that become the innermost axis.
// Element (n, c, p) of the plain array lies at
//   n * batch_stride + c / block * block_stride + c % block
//     + p / plane * plane_stride + p % plane * position_stride.
struct BlockedLayout {
  int64_t element_size;  // 1, 2, 4, 8 or 16 bytes. All else counts elements.
  int64_t batch;
  int64_t channels;
  int64_t positions;
  // The plain array is [batch, positions, channels] if set, and [batch, channels, positions] if
  // not.
  bool channels_last;

  int64_t block;
  int64_t batch_stride;
  int64_t block_stride;
  int64_t position_stride;
  int64_t plane;  // Divides `positions`: H * W of a 3-D format.
  int64_t plane_stride;

  // The blocked array's sizes. Its padding is written as zeros.
  int64_t padded_batch;
  int64_t padded_channels;
  int64_t padded_positions;
};

void to_blocked(const BlockedLayout& layout, const void* plain, void* blocked,
                const Threads& threads = {});
void from_blocked(const BlockedLayout& layout, const void* blocked, void* plain,
                  const Threads& threads = {});

}  // namespace foothill::kernels
