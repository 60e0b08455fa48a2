// Quantisation with given scales, quantisation with scales found from the data, and the way back.
// Every step is rounded to float32, so all instruction sets give the same bits.
#pragma once

#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/quantize/codes.h"

namespace foothill::kernels {

// Element i of a contiguous tensor belongs to channel (i / inner) % channels.
struct ChannelScales {
  const float* scale = nullptr;   // Optional.
  const float* offset = nullptr;  // Optional.
  int64_t channels = 1;
  int64_t inner = 1;
};

enum class Scaling { kDivide, kMultiply };

// kNearest is what encode() does, and the only one for HiFloat8 and int32.
enum class Rounding { kNearest, kTiesAway, kDown, kUp, kTowardZero };

// x / scale + offset or x * scale + offset, clamped to the format's finite range and rounded.
void quantize(Input x, const ChannelScales& scales, Scaling scaling, CodeOutput y, int64_t count,
              const Threads& threads = {}, Rounding rounding = Rounding::kNearest);

// values * scale + offset, in place.
void scale_and_shift(float* values, const ChannelScales& scales, int64_t count);

// (x + offset) * scale.
void dequantize(CodeInput x, const ChannelScales& scales, Output y, int64_t count,
                const Threads& threads = {});

// Gives each row of z = x * smooth a scale, and quantises it as z / scale + offset.
//   symmetric:   scale = max |z| / top
//   asymmetric:  scale = (max z - min z) / (top - bottom),  offset = top - max z / scale
// The range of a constant row is stretched to zero. A row of zeros gives zeros throughout.
struct DynamicQuantization {
  int64_t rows = 0;
  int64_t columns = 0;
  const float* smooth = nullptr;  // Optional, one for each column.
  float bottom = 0;
  float top = 0;
  float* scale = nullptr;
  float* offset = nullptr;  // Null asks for symmetric quantisation.
  Rounding rounding = Rounding::kNearest;
};

void quantize_rows(Input x, const DynamicQuantization& job, CodeOutput y,
                   const Threads& threads = {});

// Microscaling: divides each block of a row, in place, by a power of two 2^e that brings it into
// the format's range, and stores e + 127. With `a` the block's largest magnitude, e is at least
// -127 and
//   floor(log2 a) - floor(log2 largest),  or with never_saturate,  ceil(log2 (a / largest)).
// A block that is not finite stores 255 and becomes NaN.
struct BlockScaling {
  float* values = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t block = 32;
  Code code = Code::kE4M3;
  bool never_saturate = false;
  uint8_t* exponents = nullptr;  // Each row's are padded with 0 to an even number.
};

void scale_blocks(const BlockScaling& job, const Threads& threads = {});

}  // namespace foothill::kernels
