#include "runtime/memory/checksum.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

namespace foothill::runtime {
namespace {

constexpr size_t kChecksumLanes = 4;  // Independent chains, which hide the multiplier's latency.
constexpr size_t kChecksumBlock = size_t{1} << 16;

// The first 64 bits of the fractions of the square roots of 2, 3, 5, 7 and 11.
constexpr std::array<uint64_t, kChecksumLanes> kLaneSeeds = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1};
constexpr uint64_t kWordMask = 0x510e527fade682d1;

// Takes two words into a state by a folded 128-bit product, as wyhash does. The mask keeps common
// words, such as zero, from wiping the state out.
uint64_t absorb(uint64_t state, uint64_t first, uint64_t second) {
  const __uint128_t product = static_cast<__uint128_t>(first ^ kWordMask) * (second ^ state);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64U);
}

uint64_t block_checksum(std::span<const std::byte> bytes, uint64_t index) {
  using Line = std::array<uint64_t, 2 * kChecksumLanes>;
  std::array<uint64_t, kChecksumLanes> lanes = kLaneSeeds;
  const auto take = [&](const std::byte* from, size_t count) {
    Line line{};
    std::memcpy(line.data(), from, count);
    for (size_t i = 0; i < kChecksumLanes; ++i) {
      lanes[i] = absorb(lanes[i], line[2 * i], line[2 * i + 1]);
    }
  };
  const size_t whole = bytes.size() / sizeof(Line) * sizeof(Line);
  for (size_t at = 0; at < whole; at += sizeof(Line)) take(&bytes[at], sizeof(Line));
  if (whole < bytes.size()) take(&bytes[whole], bytes.size() - whole);

  uint64_t state = absorb(kLaneSeeds[0], index, bytes.size());
  for (const uint64_t lane : lanes) state = absorb(state, lane, kLaneSeeds[1]);
  return state;
}

}  // namespace

uint64_t checksum(std::span<const std::byte> bytes) {
  const auto blocks = static_cast<int64_t>((bytes.size() + kChecksumBlock - 1) / kChecksumBlock);
  std::atomic<uint64_t> total = 0;
  at::parallel_for(0, blocks, /*grain_size=*/4, [&](int64_t begin, int64_t end) {
    uint64_t sum = 0;
    for (int64_t i = begin; i < end; ++i) {
      const auto rest = bytes.subspan(i * kChecksumBlock);
      sum += block_checksum(rest.first(std::min(kChecksumBlock, rest.size())), i);
    }
    total += sum;
  });
  return total;
}

}  // namespace foothill::runtime
