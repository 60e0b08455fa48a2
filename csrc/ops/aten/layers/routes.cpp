// Operators for which PyTorch takes a different route on any accelerator than on the CPU, and that
// route is missing here, or slow.
#include <ATen/ATen.h>
#include <ATen/CPUFunctions.h>
#include <ATen/native/transformers/attention.h>
#include <torch/library.h>

#include <cmath>

#include "delegate/bridge.h"
#include "ops/framework/checks.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

// The CPU's recipe, which is quicker here than a boolean mask and rounds as the CPU does.
Tensor dropout(const Tensor& input, double p, bool train) {
  if (!train || p <= 0 || p >= 1 || std::isnan(p) || !runtime::is_plain(input) ||
      input.is_nested() || !input.is_floating_point() || input.numel() == 0) {
    return at::native::dropout(input, p, train);
  }
  return input * at::empty_like(input).bernoulli_(1 - p).div_(1 - p);
}

Tensor with_bias(const Call& call, const Tensor& gates, const OptionalTensor& bias) {
  if (!given(bias)) return gates;
  const Tensor values = bias.value_or(Tensor());
  check_shape(call, "a bias", values, {gates.sym_size(1)});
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
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                             const Tensor& cx, const OptionalTensor& input_bias,
                                             const OptionalTensor& hidden_bias) {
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
std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                    const Tensor& hx, const OptionalTensor& input_bias,
                                    const OptionalTensor& hidden_bias) {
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

// Registered above autograd too, which then records their steps.
void register_composites(torch::Library& m) {
  m.impl("dropout", TORCH_FN(dropout));
  m.impl("_thnn_fused_lstm_cell", TORCH_FN(lstm_cell));
  m.impl("_thnn_fused_gru_cell", TORCH_FN(gru_cell));
  for (const char* name : {"lstm.input", "lstm.data", "gru.input", "gru.data", "max_pool1d"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<delegate::bridge>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_composites(m);
  // It has no generator argument, so delegation would draw from the CPU's stream.
  m.impl("native_dropout", TORCH_FN(at::cpu::native_dropout));
  // Keeps TransformerEncoder from building a nested tensor.
  m.impl("_nested_tensor_from_mask_left_aligned",
         [](const Tensor& /*input*/, const Tensor& /*mask*/) { return false; });
  // Lets attention choose the CPU's fused kernel over the composition that stores every score.
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(at::cpu::_fused_sdp_choice);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  register_composites(m);
}

}  // namespace foothill::ops
