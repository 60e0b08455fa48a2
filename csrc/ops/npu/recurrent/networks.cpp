// Stacks of layers in one or both directions, with torch.nn's parameters.
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <tuple>
#include <vector>

#include "ops/npu/recurrent/layer.h"
#include "ops/npu/recurrent/operators.h"

namespace foothill::ops::recurrent {
namespace {

// A "pass" is one direction of one layer. They are numbered as the first axis of hx is.
class Network {
 public:
  struct Results {
    Tensor output;
    Tensors last;   // The state, as [passes, B, H].
    Tensors parts;  // [passes, T, B, H], or absent without `train`.
  };
  struct Gradients {
    Tensor input;
    Tensors state, params;
  };

  // An empty hx means zeros.
  template <class Args>
  Network(const Call& call, const Cell& cell, const Args& a, at::TensorList hx)
      : call_(call),
        cell_(cell),
        input_(a.input),
        directions_(a.bidirectional ? 2 : 1),
        batch_first_(a.batch_first.value_or(false)),
        has_biases_(a.has_biases),
        train_(a.train) {
    read_input(a.batch_sizes);
    read_weights(a.params, a.num_layers);
    read_state(hx);
    call.check(a.dropout >= 0 && a.dropout <= 1, kOpsValue, "dropout must be from 0 to 1, but got ",
               a.dropout);
    if (a.dropout > 0 && a.train && a.num_layers > 1) {
      runtime::not_implemented(
          joined({"dropout between the layers of ", call.op(), ", which is unpublished"}));
    }
  }

  Results run() const {
    std::vector<Tensors> last(cell_.states), parts(train_ ? cell_.parts : 0);
    Tensor x = x_;
    for (int64_t first = 0; first < passes(); first += directions_) {
      Tensors outputs;
      for (int64_t pass = first; pass < first + directions_; ++pass) {
        const Layer layer = layer_of(pass, x);
        const Tensors own = layer.run(call_);
        outputs.push_back(layer.output(own[kH]));
        for (size_t i = 0; i < last.size(); ++i) last[i].push_back(own[i][layer.reverse ? 0 : -1]);
        for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(own[i]);
      }
      x = at::cat(outputs, 2);
    }
    Results results{result(batch_first_ ? x.transpose(0, 1) : x), stacked(last), stacked(parts)};
    results.parts.resize(cell_.parts);
    return results;
  }

  Gradients gradients(std::initializer_list<Argument> kept, const Argument& grad_y,
                      std::initializer_list<Argument> grad_last) const {
    Tensors parts, of_last;
    for (const Argument& each : kept) {
      parts.push_back(widened(call_, each, {passes(), steps(), batch(), hidden_}));
    }
    for (const Argument& each : grad_last) of_last.push_back(widened(call_, each, state_shape()));
    Tensor of_x = time_major(grad_y);

    std::vector<LayerGradients> of(passes());
    for (int64_t first = passes() - directions_; first >= 0; first -= directions_) {
      const Tensors of_outputs = of_x.tensor_split(directions_, 2);
      const Tensor x =
          first == 0 ? x_ : output_of(parts[kH].narrow(0, first - directions_, directions_));
      for (int64_t pass = first; pass < first + directions_; ++pass) {
        const Layer layer = layer_of(pass, x);
        Tensors of_states = rows(of_last, pass);
        for (Tensor& each : of_states) each = at_last_step(each, layer.reverse);
        of[pass] = layer.gradients(call_, rows(parts, pass), of_outputs[pass - first], of_states);
      }
      of_x = directions_ == 1 ? of[first].x : of[first].x.add(of[first + 1].x);
    }

    std::vector<Tensors> of_state(cell_.states);
    Tensors params;
    for (const auto& [x, weights, state] : of) {
      for (size_t i = 0; i < cell_.states; ++i) of_state[i].push_back(state[i]);
      params.insert(params.end(), {result(weights.input.t()), result(weights.hidden.t())});
      if (!has_biases_) continue;
      params.insert(params.end(), {result(weights.input_bias), result(weights.hidden_bias)});
    }
    const Tensor of_input = input_.dim() == 2 ? of_x.flatten(0, 1)
                            : batch_first_    ? of_x.transpose(0, 1)
                                              : of_x;
    return {result(of_input), stacked(of_state), params};
  }

 private:
  void read_input(const Argument& batch_sizes) {
    x_ = input_.to(at::kFloat);
    if (!batch_sizes.defined() || batch_sizes.sym_numel() == 0) {
      call_.check(x_.dim() == 3, kOpsParam, "input must have 3 dimensions, but got ", x_.dim());
      if (batch_first_) x_ = x_.transpose(0, 1);
    } else {
      const c10::SymInt count = batch_sizes.sym_numel();
      call_.check(x_.dim() == 2 && x_.sym_size(0) % count == 0, kOpsParam,
                  "input must be [T * B, I] for the ", count,
                  " steps of batch_sizes, but got shape ", x_.sym_sizes());
      x_ = x_.reshape_symint({count, x_.sym_size(0) / count, x_.sym_size(1)});
      active_ = active_steps(call_, batch_sizes, x_);
    }
    call_.check(steps() > 0, kOpsParam, "input must have a step, but got shape ",
                input_.sym_sizes());
  }

  void read_weights(at::TensorList params, int64_t layers) {
    const int64_t each = has_biases_ ? 4 : 2, count = std::ssize(params);
    call_.check(
        layers > 0 && count % (each * directions_) == 0 && count / (each * directions_) == layers,
        kOpsParam, "params must hold ", each * directions_, " tensors for each of ", layers,
        " layers, but holds ", count);
    call_.check(params[1].dim() == 2, kOpsParam,
                "params must hold weights of 2 dimensions, but got ", params[1].dim());
    hidden_ = params[1].sym_size(1);
    const c10::SymInt gates = hidden_ * cell_.gates;
    const auto read = [&](int64_t i, c10::SymIntArrayRef shape) {
      return widened(call_, {joined({"params[", i, "]"}), params[i]}, shape);
    };
    for (int64_t i = 0; i < count; i += each) {
      const c10::SymInt width = i < each * directions_ ? x_.sym_size(2) : hidden_ * directions_;
      weights_.push_back({read(i, {gates, width}).t(), read(i + 1, {gates, hidden_}).t(),
                          has_biases_ ? read(i + 2, {gates}) : Tensor(),
                          has_biases_ ? read(i + 3, {gates}) : Tensor()});
    }
  }

  void read_state(at::TensorList hx) {
    call_.check(hx.empty() || hx.size() == cell_.states, kOpsParam, "hx must hold ", cell_.states,
                " tensors or none, but holds ", hx.size());
    for (const Tensor& each : hx) state_.push_back(widened(call_, {"hx", each}, state_shape()));
    if (hx.empty()) state_.assign(cell_.states, call_.empty(state_shape(), at::kFloat).zero_());
  }

  int64_t passes() const { return std::ssize(weights_); }
  c10::SymInt steps() const { return x_.sym_size(0); }
  c10::SymInt batch() const { return x_.sym_size(1); }
  std::vector<c10::SymInt> state_shape() const { return {passes(), batch(), hidden_}; }

  static Tensors rows(Tensors tensors, int64_t row) {
    for (Tensor& each : tensors) each = each[row];
    return tensors;
  }

  Layer layer_of(int64_t pass, const Tensor& x) const {
    return {cell_, x, weights_[pass], rows(state_, pass), active_, pass % directions_ == 1};
  }

  // A layer's output, from the h of its directions.
  Tensor output_of(const Tensor& h) const { return layer_of(0, x_).output(at::cat(h.unbind(), 2)); }

  // The state is carried through steps that are not active, so the last one holds it.
  Tensor at_last_step(const Tensor& grad, bool reverse) const {
    Tensor sequence = call_.empty({steps(), batch(), hidden_}, at::kFloat).zero_();
    sequence[reverse ? 0 : -1].copy_(grad);
    return sequence;
  }

  // A gradient has the output's shape, or for a padded input that of the input.
  Tensor time_major(const Argument& grad) const {
    const c10::SymInt width = hidden_ * directions_;
    if (input_.dim() == 2 && grad.dim() == 2) {
      return widened(call_, grad, {steps() * batch(), width})
          .reshape_symint({steps(), batch(), width});
    }
    return batch_first_ ? widened(call_, grad, {batch(), steps(), width}).transpose(0, 1)
                        : widened(call_, grad, {steps(), batch(), width});
  }

  Tensor result(const Tensor& values) const {
    return result_of(call_, values, input_.scalar_type());
  }

  Tensors stacked(const std::vector<Tensors>& lists) const {
    Tensors results;
    for (const Tensors& list : lists)
      results.push_back(at::stack(list).to(input_.scalar_type()).contiguous());
    return results;
  }

  const Call& call_;
  const Cell& cell_;
  Tensor input_, x_, active_;
  int64_t directions_;
  bool batch_first_, has_biases_, train_;
  c10::SymInt hidden_;
  std::vector<Weights> weights_;
  Tensors state_;
};

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>
lstm_network(const Call& call, const args::LstmNetwork& a) {
  const auto [output, last, parts] = Network(call, kLstm, a, a.hx).run();
  return {output,
          last[kH],
          last[kC],
          parts[kInputGate],
          parts[kCandidate],
          parts[kForgetGate],
          parts[kOutputGate],
          a.train ? parts[kH] : last[kH].clone(),
          a.train ? parts[kC] : last[kC].clone(),
          parts[kTanhC]};
}

std::tuple<Tensor, Tensors, Tensors> lstm_network_backward(const Call& call,
                                                           const args::LstmNetwork& a) {
  const auto of =
      Network(call, kLstm, a, a.hx)
          .gradients({a.h, a.c, a.i, a.j, a.f, a.o, a.tanhc}, a.grad_y, {a.grad_hy, a.grad_cy});
  return {of.input, of.state, of.params};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> gru_network(
    const Call& call, const args::GruNetwork& a) {
  const auto [output, last, parts] = Network(call, kGru, a, {a.hx}).run();
  return {output,      last[kH],          parts[kReset], parts[kUpdate],
          parts[kNew], parts[kHiddenNew], parts[kH]};
}

std::tuple<Tensor, Tensor, Tensors> gru_network_backward(const Call& call,
                                                         const args::GruNetwork& a) {
  const auto of =
      Network(call, kGru, a, {a.hx}).gradients({a.h, a.r, a.z, a.n, a.h_n}, a.grad_y, {a.grad_h});
  return {of.input, of.state[kH], of.params};
}

}  // namespace foothill::ops::recurrent
