#include <algorithm>
#include <random>

#include "harness.h"
#include "kernels/layout/blocked.h"
#include "kernels/layout/transpose.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Transpose);

constexpr int64_t kElementSizes[] = {1, 2, 4, 8, 16};

int64_t in_blocks(int64_t count, int64_t block = 16) {
  return (count + block - 1) / block * block;
}

// [N, D, C1, plane, 16]
BlockedLayout planes(int64_t size, int64_t batch, int64_t channels, int64_t depth, int64_t plane) {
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
BlockedLayout fractals(int64_t size, int64_t batch, int64_t channels, int64_t depth,
                       int64_t plane) {
  BlockedLayout b = planes(size, batch, channels, depth, plane);
  b.padded_batch = in_blocks(batch);
  b.batch_stride = 16;
  b.block_stride *= b.padded_batch;
  b.position_stride *= b.padded_batch;
  b.plane_stride *= b.padded_batch;
  return b;
}

// [N, positions, C]
BlockedLayout interleaved(int64_t size, int64_t batch, int64_t channels, int64_t positions) {
  BlockedLayout b = planes(size, batch, channels, 1, positions);
  b.padded_channels = b.position_stride = channels;
  b.batch_stride = b.plane_stride = channels * positions;
  b.block_stride = 16;
  return b;
}

// [N, C1, rows, block]
BlockedLayout panels(int64_t size, int64_t batch, int64_t rows, int64_t columns, int64_t block) {
  BlockedLayout b = planes(size, batch, columns, 1, rows);
  b.channels_last = true;
  b.block = b.position_stride = block;
  b.padded_channels = in_blocks(columns, block);
  b.padded_positions = in_blocks(rows);
  b.batch_stride = b.padded_channels * b.padded_positions;
  b.block_stride = b.padded_positions * block;
  return b;
}

using Bytes = std::vector<uint8_t>;

Bytes random_bytes(int64_t count) {
  Bytes bytes(count);
  std::minstd_rand random(count);
  std::ranges::generate(bytes, [&] { return random() >> 8; });
  return bytes;
}

Bytes blocked_reference(const BlockedLayout& b, const Bytes& plain) {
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

void expect_round_trip(const BlockedLayout& b) {
  SCOPED_TRACE(testing::Message() << b.batch << " x " << b.channels << " x " << b.positions
                                  << " elements of " << b.element_size << " bytes");
  const Bytes plain = random_bytes(b.batch * b.channels * b.positions * b.element_size);
  const Bytes expected = blocked_reference(b, plain);

  Bytes blocked(expected.size(), 0xFF);
  to_blocked(b, plain.data(), blocked.data(), test_threads(3));
  EXPECT_TRUE(blocked == expected);
  Bytes unpacked(plain.size(), 0xFF);
  from_blocked(b, expected.data(), unpacked.data(), test_threads(3));
  EXPECT_TRUE(unpacked == plain);
}

TEST(BlockedLayouts, RoundTripWithZeroPadding) {
  for (const int64_t size : kElementSizes) {
    for (const int64_t channels : {0, 3, 32, 35}) {
      for (const int64_t depth : {1, 3}) {
        for (const int64_t plane : {1, 9, 100}) {
          expect_round_trip(planes(size, 2, channels, depth, plane));
          expect_round_trip(fractals(size, 16, channels, depth, plane));
          expect_round_trip(fractals(size, 19, channels, depth, plane));
          expect_round_trip(interleaved(size, 2, channels, depth * plane));
        }
      }
    }
    for (const int64_t block : {5, 16, 32}) {
      expect_round_trip(panels(size, 2, 16, 64, block));
      expect_round_trip(panels(size, 1, 70, 555, block));
    }
  }
}

void expect_transposed(const Transposition& shape) {
  const auto [size, batch, rows, columns] = shape;
  const Bytes from = random_bytes(batch * rows * columns * size);
  const Bytes expected = blocked_reference(interleaved(size, batch, rows, columns), from);
  on_every_path([&] {
    Bytes to(from.size(), 0xFF);
    transpose(shape, from.data(), to.data(), test_threads(3));
    EXPECT_TRUE(to == expected) << shape.rows << " x " << shape.columns << " x "
                                << shape.element_size << " bytes";
  });
}

TEST_P(Transpose, RaggedMatrices) {
  constexpr int64_t kSides[] = {0, 1, 4, 9, 16, 35, 128, 261};
  for (const int64_t size : kElementSizes) {
    for (const int64_t rows : kSides) {
      for (const int64_t columns : kSides) expect_transposed({size, 2, rows, columns});
    }
  }
}

TEST_P(Transpose, LongRowsThatThreadsDivide) {
  for (const int64_t size : {1, 2, 4}) {
    for (const auto& [channels, positions] : {std::pair{16, 4096}, {75, 2101}, {270, 1024}}) {
      expect_transposed({size, 1, channels, positions});
      expect_transposed({size, 1, positions, channels});
    }
  }
}

}  // namespace
}  // namespace foothill::kernels
