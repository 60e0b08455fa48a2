// The narrow number formats, and conversion between them and floating point.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

enum class Code { kInt32, kInt8, kUInt8, kHiFloat8, kE4M3, kE5M2, kInt4, kE2M1, kE1M2 };

// Four-bit codes come two to a byte, the first in the low half, so their counts must be even.
constexpr int64_t bits_of(Code code) {
  return code == Code::kInt32 ? 32 : code < Code::kInt4 ? 8 : 4;
}

constexpr bool is_integer(Code code) {
  return code < Code::kHiFloat8 || code == Code::kInt4;
}

// The largest finite value; for int32, the largest that float32 holds.
constexpr float largest(Code code) {
  constexpr float kLargest[] = {0x1.FFFFFEp30F, 127, 255, 32768, 448, 57344, 7, 6, 1.75F};
  return kLargest[static_cast<int>(code)];
}

constexpr float lowest(Code code) {
  if (code == Code::kUInt8) return 0;
  if (code == Code::kInt32) return -0x1p31F;
  return is_integer(code) ? -largest(code) - 1 : -largest(code);
}

template <class Byte>
struct CodeBuffer {
  Byte* data = nullptr;
  Code code = Code::kInt8;

  CodeBuffer operator+(int64_t elements) const {
    return {data + elements * bits_of(code) / 8, code};
  }
};

using CodeInput = CodeBuffer<const uint8_t>;
using CodeOutput = CodeBuffer<uint8_t>;

// Like Threads::split, with shares that never divide a byte of four-bit codes.
template <class Body>
void split_codes(int64_t count, const Threads& threads, const Body& body) {
  constexpr int64_t kUnit = 64;
  constexpr int64_t kGrain = 256;
  threads.split(divide_up(count, kUnit), kGrain, [&](int64_t begin, int64_t end) {
    body(begin * kUnit, std::min(end * kUnit, count));
  });
}

// Rounds to nearest. HiFloat8 sends ties away from zero and overflows to infinity; the others send
// ties to even and saturate. NaN gives zero in the formats that have no NaN.
void encode(Input from, CodeOutput to, int64_t count, const Threads& threads = {});

void decode(CodeInput from, Output to, int64_t count, const Threads& threads = {});

}  // namespace foothill::kernels
