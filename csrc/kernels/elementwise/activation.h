// SiLU and the GELUs, alone or as the gate of a product, with their derivatives.
//
// All buffers of a call have one precision, and results are contiguous.
#pragma once

#include <limits>

#include "kernels/common/threads.h"
#include "kernels/elementwise/rows.h"

namespace foothill::kernels {

enum class Activation {
  kSilu,      // x sigmoid(x)
  kFastGelu,  // x sigmoid(1.702 x)
  kTanhGelu,  // x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2
  kErfGelu,   // x (1 + erf(x / sqrt(2))) / 2
};

// y = f(x).
void activate(Activation f, RowShape shape, const Rows& x, Output y, const Threads& threads);

// dx = dy f'(x).
void activate_backward(Activation f, RowShape shape, const Rows& dy, const Rows& x, Output dx,
                       const Threads& threads);

// y = f(gate) linear. `activated`, which is optional, receives f(gate).
void apply_gate(Activation f, RowShape shape, const Rows& gate, const Rows& linear, Output y,
                Output activated, const Threads& threads);

// y = g sigmoid(alpha g) (l + bias), where g is the gate, at most `limit`, and l is the linear
// half, within +-limit. The defaults give plain SwiGLU.
struct ClampedSwiglu {
  enum Halves { kGateFirst, kGateLast, kInterleaved };  // When interleaved, the gate is even.

  Halves halves = kGateFirst;
  float limit = std::numeric_limits<float>::infinity();
  float alpha = 1;
  float bias = 0;
};

// The shape is that of y, whose rows are half as long as those of x.
void clamped_swiglu(const ClampedSwiglu& form, RowShape shape, const Rows& x, Output y,
                    const Threads& threads);

// One row, as a step of a fused operator.
void clamped_swiglu(const ClampedSwiglu& form, const float* x, float* y, int64_t length);

// The two halves of one tensor: the rows of each lie twice their length apart.
struct GateGradients {
  Output gate;
  Output linear;
};

void apply_gate_backward(Activation f, RowShape shape, const Rows& dy, const Rows& gate,
                         const Rows& linear, GateGradients gradients, const Threads& threads);

}  // namespace foothill::kernels
