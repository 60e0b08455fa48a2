// LSTM and GRU. On any accelerator PyTorch builds them on fused cells, which the CPU lacks.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include "delegate/bridge.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

Tensor with_bias(const Call& call, const Tensor& gates, const OptionalTensor& bias) {
  if (!given(bias)) return gates;
  const Tensor values = bias.value_or(Tensor());
  call.check_shape({"a bias", values}, {gates.sym_size(1)});
  return gates + values;
}

void check_cell(const Call& call, const Tensor& input_gates, const Tensor& hidden_gates,
                const Tensor& state, int64_t gates) {
  call.check(state.dim() == 2 && input_gates.dim() == 2 &&
                 input_gates.sym_sizes() == hidden_gates.sym_sizes() &&
                 input_gates.sym_size(0) == state.sym_size(0) &&
                 input_gates.sym_size(1) == state.sym_size(1) * gates,
             kOpsParam, "both gate tensors must be [batch, ", gates,
             " * hidden] for a state of [batch, hidden], but got ", input_gates.sym_sizes(),
             " and ", hidden_gates.sym_sizes(), " for ", state.sym_sizes());
}

// Returns h', c' and the activated gates i, f, g, o: c' = f c + i g and h' = o tanh(c').
ThreeTensors lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& cx,
                       const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const Call call("_thnn_fused_lstm_cell", {{"input_gates", input_gates}, {"cx", cx}});
  check_cell(call, input_gates, hidden_gates, cx, 4);
  const auto gates =
      (with_bias(call, input_gates, input_bias) + with_bias(call, hidden_gates, hidden_bias))
          .chunk(4, 1);
  const Tensor in = gates[0].sigmoid();
  const Tensor forget = gates[1].sigmoid();
  const Tensor cell = gates[2].tanh();
  const Tensor out = gates[3].sigmoid();
  const Tensor cy = forget * cx + in * cell;
  return {out * cy.tanh(), cy, at::cat({in, forget, cell, out}, 1)};
}

// Returns h' = n + z (h - n), and r, z, n, h and the hidden part of n's argument.
TwoTensors gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hx,
                    const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const Call call("_thnn_fused_gru_cell", {{"input_gates", input_gates}, {"hx", hx}});
  check_cell(call, input_gates, hidden_gates, hx, 3);
  const auto input = with_bias(call, input_gates, input_bias).chunk(3, 1);
  const auto hidden = with_bias(call, hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = (input[0] + hidden[0]).sigmoid();
  const Tensor update = (input[1] + hidden[1]).sigmoid();
  const Tensor candidate = (input[2] + reset * hidden[2]).tanh();
  return {candidate + update * (hx - candidate),
          at::cat({reset, update, candidate, hx, hidden[2]}, 1)};
}

// A workspace is the last result of a cell.
std::vector<Tensor> split_workspace(const Call& call, const Tensor& workspace, const Tensor& state,
                                    int64_t parts) {
  call.check(state.dim() == 2 && workspace.dim() == 2 && workspace.size(0) == state.size(0) &&
                 workspace.size(1) % parts == 0 && workspace.size(1) / parts == state.size(1),
             kOpsParam, "workspace must be [batch, ", parts,
             " * hidden] for a state of [batch, hidden], but got ", workspace.sizes(), " for ",
             state.sizes());
  call.check_dtype({"workspace", workspace}, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  return workspace.to(wide_dtype(workspace)).tensor_split(parts, 1);
}

// Returns the gradients of the gates, of cx and of either bias.
ThreeTensors lstm_cell_backward(const OptionalTensor& grad_hy, const OptionalTensor& grad_cy,
                                const Tensor& cx, const Tensor& cy, const Tensor& workspace,
                                bool has_bias) {
  const Call call("_thnn_fused_lstm_cell_backward_impl", {{"grad_hy", grad_hy},
                                                          {"grad_cy", grad_cy},
                                                          {"cx", cx},
                                                          {"cy", cy},
                                                          {"workspace", workspace}});
  if (!given(grad_hy) && !given(grad_cy)) return {};
  const auto gates = split_workspace(call, workspace, cx, 4);
  const auto wide = [&](const OptionalTensor& tensor) {
    if (!given(tensor)) return at::zeros_like(gates[0]);
    call.check(tensor->sizes() == cx.sizes(), kOpsParam,
               "cy and the gradients must have the shape ", cx.sizes(), " of cx, but got ",
               tensor->sizes());
    return tensor->to(gates[0].scalar_type());
  };
  const Tensor squashed = wide(cy).tanh();
  const Tensor grad_h = wide(grad_hy);
  const Tensor grad_c = at::tanh_backward(grad_h * gates[3], squashed) + wide(grad_cy);
  const Tensor grad_gates = at::cat({at::sigmoid_backward(grad_c * gates[2], gates[0]),
                                     at::sigmoid_backward(grad_c * wide(cx), gates[1]),
                                     at::tanh_backward(grad_c * gates[0], gates[2]),
                                     at::sigmoid_backward(grad_h * squashed, gates[3])},
                                    1);
  const at::ScalarType dtype = workspace.scalar_type();
  return {grad_gates.to(dtype), (grad_c * gates[1]).to(dtype),
          has_bias ? grad_gates.sum(0).to(dtype) : Tensor()};
}

// Returns the gradients of the input gates, the hidden gates, hx and the two biases.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad_hy,
                                                                     const Tensor& workspace,
                                                                     bool has_bias) {
  const Call call("_thnn_fused_gru_cell_backward",
                  {{"grad_hy", grad_hy}, {"workspace", workspace}});
  const auto parts = split_workspace(call, workspace, grad_hy, 5);
  const Tensor &reset = parts[0], &update = parts[1], &candidate = parts[2];
  const Tensor grad_h = grad_hy.to(reset.scalar_type());
  const Tensor grad_candidate = at::tanh_backward(grad_h * (1 - update), candidate);
  const Tensor grad_update = at::sigmoid_backward(grad_h * (parts[3] - candidate), update);
  const Tensor grad_reset = at::sigmoid_backward(grad_candidate * parts[4], reset);
  const Tensor input = at::cat({grad_reset, grad_update, grad_candidate}, 1);
  const Tensor hidden = at::cat({grad_reset, grad_update, grad_candidate * reset}, 1);
  const at::ScalarType dtype = workspace.scalar_type();
  return {input.to(dtype), hidden.to(dtype), (grad_h * update).to(dtype),
          has_bias ? input.sum(0).to(dtype) : Tensor(),
          has_bias ? hidden.sum(0).to(dtype) : Tensor()};
}

// The card takes batch_sizes on the npu too, where torch_npu's nn.LSTM puts them.
void packed_lstm(const c10::OperatorHandle& op, c10::Stack* stack) {
  c10::IValue& batch_sizes = (*stack)[stack->size() - op.schema().arguments().size() + 1];
  if (batch_sizes.toTensor().is_privateuseone()) batch_sizes = batch_sizes.toTensor().cpu();
  delegate::bridge(op, stack);
}

// Registered above autograd too, which then records their steps.
void register_recurrent(torch::Library& m) {
  m.impl("_thnn_fused_lstm_cell", TORCH_FN(lstm_cell));
  m.impl("_thnn_fused_gru_cell", TORCH_FN(gru_cell));
  m.impl("lstm.data", torch::CppFunction::makeFromBoxedFunction<packed_lstm>());
  for (const char* name : {"lstm.input", "gru.input", "gru.data"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<delegate::bridge>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_recurrent(m);
  m.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  m.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  register_recurrent(m);
}

}  // namespace foothill::ops
