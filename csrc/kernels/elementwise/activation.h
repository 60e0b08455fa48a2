// SiLU and the GELUs, alone or as the gate of a product, with their derivatives.
//
// All buffers of a call have one precision, and results are contiguous.
#pragma once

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

// y = a sigmoid(alpha a) (b + bias), once a is at most `limit` and b is within it on both sides.
struct ClippedGate {
  float alpha;
  float limit;
  float bias;
  bool interleaved;  // a and b alternate in a row of x. Otherwise they are its halves.
};

// The shape is that of y.
void apply_clipped_gate(const ClippedGate& gate, RowShape shape, const Rows& x, Output y,
                        const Threads& threads);

// The two halves of one tensor: the rows of each lie twice their length apart.
struct GateGradients {
  Output gate;
  Output linear;
};

void apply_gate_backward(Activation f, RowShape shape, const Rows& dy, const Rows& gate,
                         const Rows& linear, GateGradients gradients, const Threads& threads);

}  // namespace foothill::kernels
