// One direction of one recurrent layer, composed from ATen in float32.
#pragma once

#include <vector>

#include "ops/framework/call.h"

namespace foothill::ops::recurrent {

using Tensors = std::vector<Tensor>;

// What a layer keeps of its steps, each as [T, B, H]. The state comes first.
enum LstmPart { kH, kC, kInputGate, kCandidate, kForgetGate, kOutputGate, kTanhC };
enum GruPart { kReset = 1, kUpdate, kNew, kHiddenNew };

struct Cell {
  int64_t gates;
  size_t states, parts;
  // Gives the parts, from the gates' arguments that the input and the hidden state contribute.
  Tensors (*step)(const Tensor& from_input, const Tensor& from_hidden, const Tensors& before);
  // Gives the gradients of those two, and turns `grads` into those of the state before, except for
  // what passes through from_hidden.
  TwoTensors (*step_back)(const Tensors& parts, const Tensors& before, Tensors& grads);
};

extern const Cell kLstm, kGru;

// [I, gates * H], [H, gates * H], and two biases that may be absent.
struct Weights {
  Tensor input, hidden, input_bias, hidden_bias;
};

struct LayerGradients {
  Tensor x;
  Weights weights;
  Tensors state;
};

struct Layer {
  const Cell& cell;
  Tensor x;  // [T, B, I]
  Weights weights;
  Tensors state;  // [B, H]
  Tensor active;  // Bools that broadcast to [T, B, H], or absent. Any other step keeps its state.
  bool reverse = false;

  Tensors run(const Call& call) const;
  // h, with zeros at the steps that are not active.
  Tensor output(const Tensor& h) const;
  // The incoming gradients are [T, B, H] or absent.
  LayerGradients gradients(const Call& call, const Tensors& parts, const Tensor& of_output,
                           const Tensors& of_states) const;
};

// In float32, unless it is absent. Any dtype but a float is bad input.
Tensor widened(const Call& call, const Argument& tensor, c10::SymIntArrayRef shape);

// A new contiguous tensor, which no other result shares.
Tensor result_of(const Call& call, const Tensor& values, at::ScalarType dtype);

// [T, B, 1] bools from a PackedSequence's [T] batch_sizes.
Tensor active_steps(const Call& call, const Argument& batch_sizes, const Tensor& x);

}  // namespace foothill::ops::recurrent
