// The [rows, channels, length] view of memory that batch norm, group norm and variance share, its
// cache tiling, and its division among threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "kernels/common/buffer.h"
#include "kernels/common/shared_work.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// The passes take at most this many channels at a time, which bounds all their scratch memory.
inline constexpr int64_t kTileChannels = 1024;

template <class T>
using PerChannel = std::array<T, kTileChannels>;

// A run of this length fills a vector on every instruction set.
inline constexpr int64_t kShortestRun = 16;

// Fewer elements than this are not worth waking a thread for.
inline constexpr int64_t kElementsPerThread = 1 << 16;

// A channel is the set of elements that share statistics or coefficients. It has one contiguous
// run in each row: element i of it lies at row * row_stride + channel * channel_stride + i.
//
// Vectors lie along the runs if those are long enough. Otherwise they lie across the channels, as
// the columns of a matrix, and channel_stride must equal length.
struct ChannelBlock {
  int64_t rows;
  int64_t channels;
  int64_t length;
  int64_t row_stride;
  int64_t channel_stride;

  int64_t channel_size() const { return rows * length; }
  int64_t size() const { return channels * channel_size(); }
  bool has_long_runs() const { return length >= kShortestRun; }

  ChannelBlock with_rows(int64_t count) const {
    return {count, channels, length, row_stride, channel_stride};
  }
  ChannelBlock with_channels(int64_t count) const {
    return {rows, count, length, row_stride, channel_stride};
  }
  ChannelBlock with_length(int64_t count) const {
    return {rows, channels, count, row_stride, channel_stride};
  }
};

// Cuts a block into one share for each thread. Every share has part of every channel.
class Shares {
 public:
  Shares(const ChannelBlock& block, const Threads& threads)
      : block_(block), count_(threads.parts(block.size(), kElementsPerThread)) {
    cuts_runs_ = block.rows < 8 * count_ && block.length >= 4 * kShortestRun * count_;
    if (!cuts_runs_) count_ = std::min(count_, block.rows);
  }

  int64_t count() const { return count_; }

  int64_t offset(int64_t share) const {
    return start(share) * (cuts_runs_ ? 1 : block_.row_stride);
  }

  ChannelBlock operator[](int64_t share) const {
    const int64_t extent = start(share + 1) - start(share);
    return cuts_runs_ ? block_.with_length(extent) : block_.with_rows(extent);
  }

 private:
  int64_t start(int64_t share) const {
    return (cuts_runs_ ? block_.length : block_.rows) * share / count_;
  }

  ChannelBlock block_;
  int64_t count_;
  bool cuts_runs_;
};

// Some channels of a block with short runs, seen as a matrix in which each column is a channel of
// its own. Narrow rows that adjoin in memory are laid side by side, `folds` at a time.
struct Columns {
  ChannelBlock matrix;
  int64_t offset;
  int64_t first_channel;
  int64_t channels;
  int64_t length;
  int64_t folds;

  // Calls body(column, channel) for each column of the matrix.
  template <class Body>
  void for_each(const Body& body) const {
    int64_t column = 0;
    for (int64_t fold = 0; fold < folds; ++fold) {
      for (int64_t channel = first_channel; channel < first_channel + channels; ++channel) {
        for (int64_t i = 0; i < length; ++i) body(column++, channel);
      }
    }
  }
};

inline int64_t folds_of(const ChannelBlock& block) {
  constexpr int64_t kWideEnough = 64;
  constexpr int64_t kRowsLeft = 16;  // Each column costs scalar work, which its rows must repay.
  const int64_t width = block.channels * block.length;
  if (block.row_stride != width || width >= kWideEnough) return 1;
  const int64_t to_whole_vectors = kShortestRun / std::gcd(width, kShortestRun);
  const int64_t wanted = round_up(divide_up(kWideEnough, width), to_whole_vectors);
  return std::clamp<int64_t>(block.rows / kRowsLeft, 1, wanted);
}

// Whether the SIMD loops can take the block as it is. If not, it goes through for_each_matrix.
inline bool suits_vectors(const ChannelBlock& block) {
  return block.has_long_runs() || (block.length == 1 && folds_of(block) == 1);
}

// Calls body(Columns) with matrices that together cover a block with short runs. Each channel is
// in one matrix, and then in a second one if folding leaves rows over.
template <class Body>
void for_each_matrix(const ChannelBlock& block, const Body& body) {
  const int64_t folds = folds_of(block);
  const int64_t rows_left = block.rows % folds;
  const int64_t step = kTileChannels / block.length;
  for (int64_t first = 0; first < block.channels; first += step) {
    const int64_t channels = std::min(step, block.channels - first);
    const int64_t width = channels * block.length;
    const int64_t offset = first * block.length;
    body(Columns{{block.rows / folds, width * folds, 1, block.row_stride * folds, 1},
                 offset,
                 first,
                 channels,
                 block.length,
                 folds});
    if (rows_left == 0) continue;
    body(Columns{{rows_left, width, 1, block.row_stride, 1},
                 offset + (block.rows - rows_left) * block.row_stride,
                 first,
                 channels,
                 block.length,
                 1});
  }
}

// Whole channels of one sample: few enough to stay in cache from one pass to the next.
struct Tile {
  int64_t sample;
  int64_t first_channel;
  ChannelBlock block;
  int64_t worker;   // Tiles with the same worker never run at once. Below the thread count.
  Threads threads;  // For use inside the tile.
};

// Sums that a worker keeps over its tiles repeat bit for bit only if it always gets the same ones.
enum class Workers : uint8_t { kAny, kFixed };

// Calls body(Tile) for every channel of `samples` blocks of one shape. Threads take separate
// tiles when those divide well among them, and otherwise work together inside each tile.
template <class Body>
void for_each_tile(int64_t samples, const ChannelBlock& block, const Threads& threads,
                   const Body& body, Workers assigned = Workers::kAny) {
  constexpr int64_t kCachedElements = 1 << 15;
  constexpr int64_t kStreamedElements = 1024;  // Hardware prefetching needs pieces this long.
  if (samples == 0 || block.size() == 0) return;
  const int64_t channels = samples * block.channels;
  const int64_t narrowest = block.rows == 1 ? 1 : divide_up(kStreamedElements, block.length);
  const int64_t workers = threads.parts(samples * block.size(), kElementsPerThread);
  const bool balanced = 4 * round_up(channels, workers) <= 5 * channels;
  const bool separate = balanced && channels / workers >= std::min(narrowest, block.channels);
  const int64_t step =
      separate ? std::clamp(kCachedElements / block.channel_size(), narrowest, kTileChannels)
               : kTileChannels;
  const int64_t parts = separate ? workers : 1;
  SharedWork work(channels, parts, step);
  threads.run(parts, [&](int64_t worker) {
    const auto cut_into_tiles = [&](int64_t next, int64_t end) {
      while (next < end) {
        const int64_t first = next % block.channels;
        const int64_t count = std::min({step, block.channels - first, end - next});
        body(Tile{next / block.channels, first, block.with_channels(count), worker,
                  separate ? Threads() : threads});
        next += count;
      }
    };
    if (assigned == Workers::kAny) return work.take(worker, cut_into_tiles);
    cut_into_tiles(channels * worker / parts, channels * (worker + 1) / parts);
  });
}

}  // namespace foothill::kernels
