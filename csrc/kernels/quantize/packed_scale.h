// The 64-bit word in which Ascend's quantised operators take a scale and an offset.
//   bits 13-31  the top of the scale's float32 pattern: ten mantissa bits remain
//   bits 37-45  the offset, in two's complement
//   bit 46      one
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace foothill::kernels {

inline constexpr uint32_t kPackedScaleMask = 0xFFFFE000;

// The mantissa is truncated, or with `nearest` rounded to even.
inline int64_t pack_scale(float scale, float offset = 0, bool nearest = false) {
  auto bits = std::bit_cast<uint32_t>(scale);
  if (nearest && std::isfinite(scale)) bits += 0xFFF + (bits >> 13 & 1);
  const float whole = std::isnan(offset) ? 0 : std::clamp(std::nearbyint(offset), -256.0F, 255.0F);
  return int64_t{1} << 46 | (static_cast<int64_t>(whole) & 0x1FF) << 37 | (bits & kPackedScaleMask);
}

inline float scale_of(int64_t packed) {
  return std::bit_cast<float>(static_cast<uint32_t>(packed) & kPackedScaleMask);
}

inline float offset_of(int64_t packed) {
  return static_cast<float>(packed << 18 >> 55);
}

}  // namespace foothill::kernels
