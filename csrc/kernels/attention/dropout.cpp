#include "kernels/attention/dropout.h"

#include <algorithm>
#include <array>

#include "kernels/attention/softmax.h"

namespace foothill::kernels {
namespace {

// The hash counts in 32 bits, so each run of this many scores has a stream of its own.
constexpr int64_t kScoresInStream = int64_t{1} << 20;
constexpr int64_t kScoresInPiece = 512;  // A multiple of any vector's length.

// The output function of SplitMix64.
uint64_t scramble(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

void drop_within_stream(const Dropout& d, int64_t first, float* values, int64_t count) {
  const uint64_t stream = scramble(scramble(scramble(d.seed) + d.offset) + first / kScoresInStream);
  drop_at_random(stream, first % kScoresInStream, d.keep, values, count);
}

}  // namespace

void drop_scores(const Dropout& d, int64_t first, float* values, int64_t count) {
  if (d.keep == 1) return;
  if (d.bits != nullptr) {
    const float factors[] = {0, 1 / d.keep};
    for (int64_t i = 0, n = first; i < count; ++i, ++n) {
      values[i] *= factors[(d.bits[n >> 3] >> (n & 7)) & 1];
    }
    return;
  }
  if (first % kScoresInStream + count <= kScoresInStream) {
    return drop_within_stream(d, first, values, count);
  }
  // A whole vector would reach into the next stream's values.
  std::array<float, kScoresInPiece> piece{};
  for (int64_t done = 0, size = 0; done < count; done += size) {
    const int64_t left_in_stream = kScoresInStream - (first + done) % kScoresInStream;
    size = std::min({count - done, left_in_stream, kScoresInPiece});
    std::copy_n(values + done, size, piece.data());
    drop_within_stream(d, first + done, piece.data(), size);
    std::copy_n(piece.data(), size, values + done);
  }
}

void draw_dropout_bits(const Dropout& d, uint8_t* bits, int64_t bytes) {
  std::fill_n(bits, bytes, 0);
  if (d.keep == 0) return;
  std::array<float, kScoresInPiece> piece;
  for (int64_t first = 0; first < 8 * bytes; first += kScoresInPiece) {
    piece.fill(1);
    drop_scores(d, first, piece.data(), kScoresInPiece);
    for (int64_t i = 0; i < std::min(kScoresInPiece, 8 * bytes - first); ++i) {
      bits[(first + i) >> 3] |= static_cast<int>(piece[i] != 0) << (i & 7);
    }
  }
}

}  // namespace foothill::kernels
