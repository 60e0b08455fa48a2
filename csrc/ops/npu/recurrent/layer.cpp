#include "ops/npu/recurrent/layer.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>

#include "ops/framework/indices.h"

namespace foothill::ops::recurrent {
namespace {

// c' = f c + i j and h' = o tanh(c').
Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& before) {
  const Tensors gates = (from_input + from_hidden).tensor_split(4, 1);
  const Tensor i = gates[0].sigmoid(), f = gates[1].sigmoid();
  const Tensor j = gates[2].tanh(), o = gates[3].sigmoid();
  const Tensor c = f * before[kC] + i * j;
  const Tensor squashed = c.tanh();
  return {o * squashed, c, i, j, f, o, squashed};
}

TwoTensors lstm_step_back(const Tensors& p, const Tensors& before, Tensors& grads) {
  const Tensor of_c = grads[kC] + at::tanh_backward(grads[kH] * p[kOutputGate], p[kTanhC]);
  const Tensor of_gates = at::cat({at::sigmoid_backward(of_c * p[kCandidate], p[kInputGate]),
                                   at::sigmoid_backward(of_c * before[kC], p[kForgetGate]),
                                   at::tanh_backward(of_c * p[kInputGate], p[kCandidate]),
                                   at::sigmoid_backward(grads[kH] * p[kTanhC], p[kOutputGate])},
                                  1);
  grads = {of_c.new_zeros({}), of_c * p[kForgetGate]};
  return {of_gates, of_gates};
}

// h' = n + z (h - n), where n = tanh(the input's part + r * the hidden state's).
Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& before) {
  const Tensors input = from_input.tensor_split(3, 1), hidden = from_hidden.tensor_split(3, 1);
  const Tensor r = (input[0] + hidden[0]).sigmoid(), z = (input[1] + hidden[1]).sigmoid();
  const Tensor n = (input[2] + r * hidden[2]).tanh();
  return {n + z * (before[kH] - n), r, z, n, hidden[2]};
}

TwoTensors gru_step_back(const Tensors& p, const Tensors& before, Tensors& grads) {
  const Tensor of_n = at::tanh_backward(grads[kH] * (1 - p[kUpdate]), p[kNew]);
  const Tensor of_z = at::sigmoid_backward(grads[kH] * (before[kH] - p[kNew]), p[kUpdate]);
  const Tensor of_r = at::sigmoid_backward(of_n * p[kHiddenNew], p[kReset]);
  grads = {grads[kH] * p[kUpdate]};
  return {at::cat({of_r, of_z, of_n}, 1), at::cat({of_r, of_z, of_n * p[kReset]}, 1)};
}

Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return bias.defined() ? x.matmul(weight).add_(bias) : x.matmul(weight);
}

Tensors at_step(c10::ArrayRef<Tensor> sequences, int64_t t) {
  Tensors result;
  for (const Tensor& sequence : sequences) result.push_back(sequence[t]);
  return result;
}

Tensor sequence_of(const Call& call, const Layer& layer, const c10::SymInt& width) {
  return call.empty({layer.x.sym_size(0), layer.x.sym_size(1), width}, at::kFloat);
}

}  // namespace

const Cell kLstm{4, 2, 7, lstm_step, lstm_step_back};
const Cell kGru{3, 1, 5, gru_step, gru_step_back};

Tensors Layer::run(const Call& call) const {
  Tensors parts(cell.parts);
  for (Tensor& part : parts) part = sequence_of(call, *this, weights.hidden.sym_size(0));
  if (call.is_meta() || parts[kH].numel() == 0) return parts;

  const Tensor from_input = affine(x, weights.input, weights.input_bias);
  Tensors now = state;
  for (int64_t step = 0; step < x.size(0); ++step) {
    const int64_t t = reverse ? x.size(0) - 1 - step : step;
    Tensors next =
        cell.step(from_input[t], affine(now[kH], weights.hidden, weights.hidden_bias), now);
    for (size_t i = 0; i < cell.states; ++i) {
      now[i] = next[i] = active.defined() ? next[i].where(active[t], now[i]) : next[i];
    }
    for (size_t i = 0; i < cell.parts; ++i) parts[i][t].copy_(next[i]);
  }
  return parts;
}

Tensor Layer::output(const Tensor& h) const {
  return active.defined() ? h.where(active, 0) : h;
}

LayerGradients Layer::gradients(const Call& call, const Tensors& parts, const Tensor& of_output,
                                const Tensors& of_states) const {
  const Tensor of_input_gates = sequence_of(call, *this, weights.hidden.sym_size(1));
  const Tensor of_hidden_gates = sequence_of(call, *this, weights.hidden.sym_size(1));
  const Tensor h_before = sequence_of(call, *this, weights.hidden.sym_size(0));
  const Tensor of_h = of_output.defined() ? output(of_output) : of_output;
  Tensors grads(cell.states, call.empty(state[kH].sym_sizes(), at::kFloat).zero_());

  const int64_t steps = call.is_meta() || h_before.numel() == 0 ? 0 : x.size(0);
  for (int64_t step = steps - 1; step >= 0; --step) {
    const int64_t t = reverse ? steps - 1 - step : step;
    if (of_h.defined()) grads[kH] = grads[kH] + of_h[t];
    for (size_t i = 0; i < cell.states; ++i) {
      if (of_states[i].defined()) grads[i] = grads[i] + of_states[i][t];
    }
    const Tensors before =
        step == 0 ? state : at_step({parts.data(), cell.states}, reverse ? t + 1 : t - 1);
    const Tensors incoming = grads;
    auto [of_input, of_hidden] = cell.step_back(at_step(parts, t), before, grads);
    if (active.defined()) {
      const Tensor of_gates = active[t].expand_as(before[kH]).repeat({1, cell.gates});
      of_input = of_input.where(of_gates, 0);
      of_hidden = of_hidden.where(of_gates, 0);
      for (size_t i = 0; i < cell.states; ++i) grads[i] = grads[i].where(active[t], incoming[i]);
    }
    grads[kH] = grads[kH] + of_hidden.mm(weights.hidden.t());
    of_input_gates[t].copy_(of_input);
    of_hidden_gates[t].copy_(of_hidden);
    h_before[t].copy_(before[kH]);
  }

  const Tensor of_input = of_input_gates.flatten(0, 1), of_hidden = of_hidden_gates.flatten(0, 1);
  return {of_input.mm(weights.input.t()).view_symint(x.sym_sizes()),
          {x.flatten(0, 1).t().mm(of_input), h_before.flatten(0, 1).t().mm(of_hidden),
           of_input.sum(0), of_hidden.sum(0)},
          grads};
}

Tensor widened(const Call& call, const Argument& tensor, c10::SymIntArrayRef shape) {
  if (!tensor.defined()) return {};
  call.check_float(tensor);
  call.check_shape(tensor, shape);
  return tensor.to(at::kFloat);
}

Tensor result_of(const Call& call, const Tensor& values, at::ScalarType dtype) {
  return call.empty(values.sym_sizes(), dtype).copy_(values);
}

Tensor active_steps(const Call& call, const Argument& batch_sizes, const Tensor& x) {
  call.check_dtype(batch_sizes, {at::kLong, at::kInt});
  call.check_shape(batch_sizes, {x.sym_size(0)});
  if (call.is_meta()) return {};
  read_indices(call, batch_sizes, 0, x.size(1));
  const Tensor sequences = at::arange(x.size(1), x.options().dtype(at::kLong));
  return sequences.lt(batch_sizes.to(call.device()).unsqueeze(1)).unsqueeze(2);
}

}  // namespace foothill::ops::recurrent
