// SwiGLU and its clamped variant on one float32 row, between dequantisation and quantisation.
#pragma once

#include <cmath>
#include <cstdint>

namespace foothill::kernels {

// y = g sigmoid(alpha g) (l + bias), where g is the gate, at most `limit`, and l is the linear
// half, within +-limit. The defaults give plain SwiGLU.
struct ClampedSwiglu {
  enum Halves { kGateFirst, kGateLast, kInterleaved };  // When interleaved, the gate is even.

  Halves halves = kGateFirst;
  float limit = HUGE_VALF;
  float alpha = 1;
  float bias = 0;
};

// x has 2 * length values and y has `length`. They must not overlap.
void clamped_swiglu(const ClampedSwiglu& form, const float* x, float* y, int64_t length);

}  // namespace foothill::kernels
