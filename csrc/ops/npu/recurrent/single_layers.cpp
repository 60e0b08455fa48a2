// The older operators, each of which is one direction of one layer.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <tuple>

#include "ops/framework/indices.h"
#include "ops/npu/recurrent/layer.h"
#include "ops/npu/recurrent/operators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::recurrent {
namespace {

using EightTensors = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;
using SixTensors = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

Tensor sequences_in(const Call& call, const Argument& input) {
  call.check(input.dim() == 3, kOpsParam, "input must be [T, B, I], but got shape ",
             input.sym_sizes());
  return widened(call, input, input.sym_sizes());
}

// H, from a tensor whose last size is gates * H.
c10::SymInt hidden_size(const Call& call, const Argument& tensor, int64_t gates) {
  call.check(tensor.dim() > 0 && tensor.sym_size(-1) % gates == 0, kOpsParam, "the last size of ",
             tensor.name, " must be ", gates, " times the hidden size, but got shape ",
             tensor.sym_sizes());
  return tensor.sym_size(-1) / gates;
}

// [B, H], with or without a leading axis.
Tensor one_step(const Call& call, const Argument& tensor, const Tensor& x,
                const c10::SymInt& hidden) {
  if (!tensor.defined()) return {};
  return tensor.dim() == 3 ? widened(call, tensor, {1, x.sym_size(1), hidden})[0]
                           : widened(call, tensor, {x.sym_size(1), hidden});
}

Tensors every_step(const Call& call, const Layer& layer, std::initializer_list<Argument> tensors) {
  const c10::SymInt steps = layer.x.sym_size(0), hidden = layer.weights.hidden.sym_size(0);
  Tensors result;
  for (const Argument& each : tensors) {
    const bool lacks_steps = each.defined() && each.dim() == 2 && steps == 1;
    result.push_back(lacks_steps ? one_step(call, each, layer.x, hidden).unsqueeze(0)
                                 : widened(call, each, {steps, layer.x.sym_size(1), hidden}));
  }
  return result;
}

Tensor unmasked_steps(const Call& call, const Argument& mask, const Tensor& x,
                      const c10::SymInt& hidden) {
  if (mask.is_floating_point())
    return widened(call, mask, {x.sym_size(0), x.sym_size(1), hidden}).ne(0);
  call.check_like(mask, {x.sym_size(1)}, at::kInt);
  if (call.is_meta()) return {};
  read_indices(call, mask, 0, x.size(0));
  return at::arange(x.size(0), mask.options()).unsqueeze(1).lt(mask).unsqueeze(2);
}

Layer lstm_layer(const Call& call, const args::Lstm& a) {
  const Tensor x = sequences_in(call, a.input);
  const c10::SymInt width = x.sym_size(2), hidden = hidden_size(call, a.bias, 4);
  const Tensor weight = widened(call, a.weight, {width + hidden, 4 * hidden});
  Tensor active;
  if (a.flag_seq) active = unmasked_steps(call, a.seq_mask, x, hidden);
  if (a.batch_sizes.defined()) active = active_steps(call, a.batch_sizes, x);
  return {kLstm,
          x,
          {weight.narrow_symint(0, 0, width),
           weight.narrow_symint(0, width, hidden),
           widened(call, a.bias, {4 * hidden}),
           {}},
          {one_step(call, a.hx, x, hidden), one_step(call, a.cx, x, hidden)},
          active,
          a.direction};
}

Layer cell_layer(const Call& call, const args::Lstm& a) {
  call.check(a.input.dim() == 2, kOpsParam, "input must be [B, I], but got shape ",
             a.input.sym_sizes());
  call.check(a.b_ih.defined() == a.b_hh.defined(), kOpsParam,
             "b_ih and b_hh must be given together, but got only ",
             a.b_ih.defined() ? "b_ih" : "b_hh");
  const Tensor x = a.input.to(at::kFloat).unsqueeze(0);
  const c10::SymInt hidden = hidden_size(call, a.w_hh, 4), gates = 4 * hidden;
  return {
      kLstm,
      x,
      {widened(call, a.w_ih, {x.sym_size(2), gates}), widened(call, a.w_hh, {hidden, gates}),
       widened(call, a.b_ih, {gates}), widened(call, a.b_hh, {gates})},
      {widened(call, a.hx, {x.sym_size(1), hidden}), widened(call, a.cx, {x.sym_size(1), hidden})},
      {}};
}

Layer gru_layer(const Call& call, const args::Gru& a) {
  const Tensor x = sequences_in(call, a.input);
  const c10::SymInt hidden = hidden_size(call, a.bias_input, 3), gates = 3 * hidden;
  return {kGru,
          x,
          {widened(call, a.weight_input, {x.sym_size(2), gates}),
           widened(call, a.weight_hidden, {hidden, gates}), widened(call, a.bias_input, {gates}),
           widened(call, a.bias_hidden, {gates})},
          {one_step(call, a.hx, x, hidden)},
          {}};
}

// The card keeps what only backward reads in FRACTAL_NZ.
Tensor kept_result(const Call& call, const Tensor& values, at::ScalarType dtype, bool is_fractal) {
  Tensor result = result_of(call, values, dtype);
  if (is_fractal && !call.is_meta()) runtime::request_format(result, runtime::Format::kFractalNz);
  return result;
}

EightTensors lstm_results(const Call& call, const args::Lstm& a, const Layer& layer, bool is_cell) {
  const Tensors parts = layer.run(call);
  const at::ScalarType dtype = a.input.scalar_type();
  const auto state = [&](LstmPart part) {
    return result_of(call, is_cell ? parts[part][0] : parts[part], dtype);
  };
  const auto kept = [&](LstmPart part) {
    return kept_result(call, parts[part], dtype, is_cell || a.train);
  };
  return {result_of(call, layer.output(parts[kH]), dtype),
          state(kH),
          state(kC),
          kept(kInputGate),
          kept(kCandidate),
          kept(kForgetGate),
          kept(kOutputGate),
          kept(kTanhC)};
}

LayerGradients lstm_gradients(const Call& call, const args::Lstm& a, const Layer& layer) {
  return layer.gradients(
      call, every_step(call, layer, {a.h_output, a.c_output, a.i, a.j, a.f, a.o, a.tanhc}),
      every_step(call, layer, {a.grady})[0], every_step(call, layer, {a.gradh, a.gradc}));
}

Tensor gradient_for(const Call& call, const Tensor& model, const Tensor& values) {
  return result_of(call, values.reshape_symint(model.sym_sizes()), model.scalar_type());
}

}  // namespace

EightTensors lstm(const Call& call, const args::Lstm& a) {
  return lstm_results(call, a, lstm_layer(call, a), /*is_cell=*/false);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> lstm_backward(const Call& call,
                                                                 const args::Lstm& a) {
  const LayerGradients of = lstm_gradients(call, a, lstm_layer(call, a));
  return {gradient_for(call, a.input, of.x),
          gradient_for(call, a.weight, at::cat({of.weights.input, of.weights.hidden})),
          gradient_for(call, a.bias, of.weights.input_bias), gradient_for(call, a.hx, of.state[kH]),
          gradient_for(call, a.cx, of.state[kC])};
}

EightTensors lstm_cell(const Call& call, const args::Lstm& a) {
  return lstm_results(call, a, cell_layer(call, a), /*is_cell=*/true);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> lstm_cell_backward(
    const Call& call, const args::Lstm& a) {
  const LayerGradients of = lstm_gradients(call, a, cell_layer(call, a));
  return {gradient_for(call, a.input, of.x),
          gradient_for(call, a.w_ih, of.weights.input),
          gradient_for(call, a.w_hh, of.weights.hidden),
          result_of(call, of.weights.input_bias, a.input.scalar_type()),
          result_of(call, of.weights.hidden_bias, a.input.scalar_type()),
          gradient_for(call, a.hx, of.state[kH]),
          gradient_for(call, a.cx, of.state[kC])};
}

SixTensors gru(const Call& call, const args::Gru& a) {
  const Tensors parts = gru_layer(call, a).run(call);
  const at::ScalarType dtype = a.bias_input.scalar_type();
  const auto kept = [&](int part) { return kept_result(call, parts[part], dtype, true); };
  return {kept(kH),      result_of(call, parts[kH], dtype),
          kept(kUpdate), kept(kReset),
          kept(kNew),    kept(kHiddenNew)};
}

SixTensors gru_backward(const Call& call, const args::Gru& a) {
  const Layer layer = gru_layer(call, a);
  const LayerGradients of = layer.gradients(
      call,
      every_step(call, layer,
                 {a.h_output, a.output_reset, a.output_updata, a.output_new, a.hidden_new}),
      every_step(call, layer, {a.grady})[0], every_step(call, layer, {a.gradh}));
  const auto result = [&](const Tensor& values) {
    return result_of(call, values, a.input.scalar_type());
  };
  return {result(of.weights.input),
          result(of.weights.hidden),
          result(of.x),
          result(of.weights.input_bias),
          result(of.weights.hidden_bias),
          result(of.state[kH].reshape_symint(a.hx.sym_sizes()))};
}

}  // namespace foothill::ops::recurrent
