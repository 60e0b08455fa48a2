#include "kernels/layout/blocked.h"

#include <algorithm>
#include <cstring>

#include "kernels/common/buffer.h"

namespace foothill::kernels {
namespace {

constexpr int64_t kGrainBytes = 1 << 16;

// A task is one block of channels in one plane.
template <int64_t kSize, bool kToBlocked>
void convert_tasks(const BlockedLayout l, const char* from, char* to, int64_t begin, int64_t end) {
  const int64_t blocks = divide_up(l.channels, l.block);
  const int64_t planes = l.positions / l.plane;
  const int64_t channel_step = l.channels_last ? 1 : l.positions;
  const int64_t position_step = l.channels_last ? l.channels : 1;
  const auto copy = [=](int64_t plain, int64_t blocked, int64_t count) {
    std::memcpy(to + (kToBlocked ? blocked : plain) * kSize,
                from + (kToBlocked ? plain : blocked) * kSize, count * kSize);
  };
  for (int64_t task = begin; task < end; ++task) {
    const int64_t plane = task % planes;
    const int64_t block = task / planes % blocks;
    const int64_t n = task / planes / blocks;
    const int64_t channels = std::min(l.block, l.channels - block * l.block);
    int64_t plain = n * l.channels * l.positions + block * l.block * channel_step +
                    plane * l.plane * position_step;
    int64_t blocked = n * l.batch_stride + block * l.block_stride + plane * l.plane_stride;
    for (int64_t p = 0; p < l.plane; ++p, plain += position_step, blocked += l.position_stride) {
      if (channel_step == 1) {
        copy(plain, blocked, channels);
        continue;
      }
      for (int64_t c = 0; c < channels; ++c) copy(plain + c * channel_step, blocked + c, 1);
    }
  }
}

template <bool kToBlocked>
void convert(const BlockedLayout& l, const void* from, void* to, const Threads& threads) {
  if (l.batch == 0 || l.channels == 0 || l.positions == 0) return;
  const int64_t size = l.element_size;
  const auto run = size == 1   ? convert_tasks<1, kToBlocked>
                   : size == 2 ? convert_tasks<2, kToBlocked>
                   : size == 4 ? convert_tasks<4, kToBlocked>
                   : size == 8 ? convert_tasks<8, kToBlocked>
                               : convert_tasks<16, kToBlocked>;
  const int64_t tasks = l.batch * divide_up(l.channels, l.block) * (l.positions / l.plane);
  threads.split(tasks, kGrainBytes / (l.plane * l.block * size), [&](int64_t begin, int64_t end) {
    run(l, static_cast<const char*>(from), static_cast<char*>(to), begin, end);
  });
}

}  // namespace

void to_blocked(const BlockedLayout& l, const void* plain, void* blocked, const Threads& threads) {
  const int64_t padded = l.padded_batch * l.padded_channels * l.padded_positions;
  if (padded > l.batch * l.channels * l.positions) std::memset(blocked, 0, padded * l.element_size);
  convert<true>(l, plain, blocked, threads);
}

void from_blocked(const BlockedLayout& l, const void* blocked, void* plain,
                  const Threads& threads) {
  convert<false>(l, blocked, plain, threads);
}

}  // namespace foothill::kernels
