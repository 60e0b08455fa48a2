#include "kernels/layout/blocking.h"

#include <algorithm>
#include <random>

#include "harness.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Layouts);

constexpr int64_t kElementSizes[] = {1, 2, 4};

int64_t in_blocks(int64_t count, int64_t block = 16) {
  return (count + block - 1) / block * block;
}

// [N, D, C1, plane, 16]
Blocking planes(int64_t size, int64_t batch, int64_t channels, int64_t depth, int64_t plane) {
  const int64_t padded = in_blocks(channels);
  return {.element_size = size,
          .batch = batch,
          .channels = channels,
          .positions = depth * plane,
          .channels_last = false,
          .block = 16,
          .batch_stride = padded * depth * plane,
          .block_stride = plane * 16,
          .position_stride = 16,
          .plane = plane,
          .plane_stride = padded * plane,
          .padded_batch = batch,
          .padded_channels = padded,
          .padded_positions = depth * plane};
}

// [D, C1, plane, N, 16]
Blocking fractals(int64_t size, int64_t batch, int64_t channels, int64_t depth, int64_t plane) {
  Blocking b = planes(size, batch, channels, depth, plane);
  b.padded_batch = in_blocks(batch);
  b.batch_stride = 16;
  b.block_stride *= b.padded_batch;
  b.position_stride *= b.padded_batch;
  b.plane_stride *= b.padded_batch;
  return b;
}

// [N, positions, C]
Blocking interleaved(int64_t size, int64_t batch, int64_t channels, int64_t positions) {
  Blocking b = planes(size, batch, channels, 1, positions);
  b.padded_channels = b.position_stride = channels;
  b.batch_stride = b.plane_stride = channels * positions;
  b.block_stride = 16;
  return b;
}

// [N, C1, rows, block]
Blocking panels(int64_t size, int64_t batch, int64_t rows, int64_t columns, int64_t block) {
  Blocking b = planes(size, batch, columns, 1, rows);
  b.channels_last = true;
  b.block = b.position_stride = block;
  b.padded_channels = in_blocks(columns, block);
  b.padded_positions = in_blocks(rows);
  b.batch_stride = b.padded_channels * b.padded_positions;
  b.block_stride = b.padded_positions * block;
  return b;
}

using Bytes = std::vector<uint8_t>;

Bytes packed_singly(const Blocking& b, const Bytes& plain) {
  Bytes blocked(b.padded_batch * b.padded_channels * b.padded_positions * b.element_size);
  for (int64_t n = 0; n < b.batch; ++n) {
    for (int64_t p = 0; p < b.positions; ++p) {
      const int64_t piece =
          n * b.batch_stride + p / b.plane * b.plane_stride + p % b.plane * b.position_stride;
      for (int64_t c = 0; c < b.channels; ++c) {
        const int64_t from = b.channels_last ? (n * b.positions + p) * b.channels + c
                                             : (n * b.channels + c) * b.positions + p;
        const int64_t to = piece + c / b.block * b.block_stride + c % b.block;
        std::copy_n(&plain[from * b.element_size], b.element_size, &blocked[to * b.element_size]);
      }
    }
  }
  return blocked;
}

void expect_round_trip(const Blocking& b) {
  SCOPED_TRACE(testing::Message() << b.batch << " x " << b.channels << " x " << b.positions
                                  << " elements of " << b.element_size << " bytes");
  Bytes plain(b.batch * b.channels * b.positions * b.element_size);
  std::minstd_rand random(plain.size());
  std::ranges::generate(plain, [&] { return random() >> 8; });
  const Bytes expected = packed_singly(b, plain);

  Bytes blocked(expected.size(), 0xFF);
  pack(b, plain.data(), blocked.data(), test_threads(3));
  EXPECT_TRUE(blocked == expected);
  Bytes unpacked(plain.size(), 0xFF);
  unpack(b, expected.data(), unpacked.data(), test_threads(3));
  EXPECT_TRUE(unpacked == plain);
}

TEST_P(Layouts, FractalsOfEveryShortKernel) {
  for (const int64_t size : kElementSizes) {
    for (int64_t plane = 2; plane <= 33; ++plane) {
      expect_round_trip(fractals(size, 38, 35, 1, plane));
    }
    for (const int64_t batch : {15, 16, 129, 531}) {
      expect_round_trip(fractals(size, batch, 32, 1, 9));
      expect_round_trip(fractals(size, batch, 17, 3, 9));
    }
  }
}

TEST_P(Layouts, FractalsOfLongKernels) {
  for (const int64_t size : kElementSizes) {
    expect_round_trip(fractals(size, 38, 35, 1, 49));
    expect_round_trip(fractals(size, 27, 16, 2, 128));
  }
}

TEST_P(Layouts, FractalsLargerThanTheCache) {
  expect_round_trip(fractals(4, 301, 270, 3, 9));
}

TEST_P(Layouts, PlanesShortAndLong) {
  for (const int64_t size : kElementSizes) {
    for (const int64_t plane : {1, 7, 16, 33, 49, 65, 1024, 1100}) {
      expect_round_trip(planes(size, 2, 48, 1, plane));
      expect_round_trip(planes(size, 1, 21, 2, plane));
    }
  }
}

TEST_P(Layouts, ChannelsInterleaved) {
  for (const int64_t size : kElementSizes) {
    for (const int64_t channels : {3, 16, 17, 64, 75}) {
      for (const int64_t positions : {5, 64, 333, 4096}) {
        expect_round_trip(interleaved(size, 2, channels, positions));
      }
    }
  }
}

TEST_P(Layouts, Transpositions) {
  constexpr int64_t kBatch = 2;
  constexpr int64_t kSides[] = {1, 4, 9, 16, 35, 128, 261};
  for (const int64_t size : kElementSizes) {
    for (const int64_t rows : kSides) {
      for (const int64_t columns : kSides) {
        const Blocking plan = interleaved(size, kBatch, rows, columns);
        Bytes from(kBatch * rows * columns * size);
        std::minstd_rand random(from.size());
        std::ranges::generate(from, [&] { return random() >> 8; });
        Bytes to(from.size(), 0xFF);
        transpose({size, kBatch, rows, columns}, from.data(), to.data(), test_threads(3));
        EXPECT_TRUE(to == packed_singly(plan, from)) << rows << " x " << columns << " x " << size;
      }
    }
  }
}

TEST_P(Layouts, PanelsOfRaggedMatrices) {
  for (const int64_t size : kElementSizes) {
    for (const int64_t block : {5, 16, 32}) {
      expect_round_trip(panels(size, 2, 16, 64, block));
      expect_round_trip(panels(size, 1, 70, 555, block));
    }
  }
}

}  // namespace
}  // namespace foothill::kernels
