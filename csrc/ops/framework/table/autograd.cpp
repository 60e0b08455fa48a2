#include "ops/framework/table/autograd.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <string>

#include "delegate/values.h"

namespace foothill::ops::table {
namespace {

using c10::IValue;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// A forward call that has been made. Autograd does not look inside, and so does not take its
// results for inputs.
struct Forward {
  const Operator& op;
  const Stack& arguments;
  const Stack& results;
  std::vector<int64_t> inputs;   // The argument that each of autograd's inputs belongs to.
  std::vector<int64_t> items;    // Each one's place in that argument, if it is a list.
  std::vector<int64_t> outputs;  // The results that have a gradient.
};

// One node serves every formula. What it saves is flat and keyed by the operand's place, as
// compiled autograd needs.
struct NpuOperator : torch::autograd::Function<NpuOperator> {
  static variable_list forward(AutogradContext* context, at::TensorList /*inputs*/,
                               const Forward& call) {
    auto& data = context->saved_data;
    data["operator"] = c10::toString(call.op.schema().operator_name());
    data["inputs"] = call.inputs;
    data["items"] = call.items;
    data["outputs"] = call.outputs;
    variable_list tensors;
    const Formula& formula = call.op.entry().backward;
    for (size_t place = 0; const Operand& operand : formula.operands) {
      const std::string key = std::to_string(place++);
      if (operand.kind > Operand::kResult) continue;
      const IValue& value =
          (operand.kind == Operand::kResult ? call.results : call.arguments)[operand.number];
      if (!value.isTensor() || !value.toTensor().defined()) {
        data[key] = value.isTensor() ? IValue() : value;
      } else if (const Tensor& tensor = value.toTensor(); operand.kind == Operand::kDtype) {
        data[key] = tensor.scalar_type();
      } else if (operand.kind == Operand::kShape || operand.kind == Operand::kLike) {
        data[key] = tensor.sym_sizes();
        data[key + " dtype"] = tensor.scalar_type();
      } else {
        tensors.push_back(tensor);
      }
    }
    context->save_for_backward(tensors);
    context->set_materialize_grads(formula.materializes);
    variable_list outputs;
    for (const int64_t index : call.outputs) outputs.push_back(call.results[index].toTensor());
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const Operator& op = Operator::named(context->saved_data["operator"].toStringRef());
    const std::vector<int64_t> inputs = context->saved_data["inputs"].toIntVector();
    variable_list gradients(inputs.size() + 1);  // The last is for the Forward.
    const auto any = std::ranges::find_if(incoming, &Tensor::defined);
    if (any == incoming.end()) return gradients;

    const Formula& formula = op.entry().backward;
    std::vector<int> sources(inputs.size(), -1);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!context->needs_input_grad(i)) continue;
      const auto* target =
          std::ranges::find(formula.targets, inputs[i], &Formula::Target::argument);
      if (target == formula.targets.end()) {
        runtime::fail(
            op.info().name, kOpsNotSupport,
            "it has no derivative with respect to " + op.schema().arguments()[inputs[i]].name());
      }
      sources[i] = target->result;
    }
    if (std::ranges::max(sources) < 0) return gradients;

    const Operator& backward = Operator::named(formula.op);
    Stack stack = operands(context, formula, backward.schema(), incoming, sources, any->device());
    backward.handle().callBoxed(stack);
    const std::vector<int64_t> items = context->saved_data["items"].toIntVector();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (sources[i] < 0) continue;
      const IValue& result = stack[sources[i]];
      const IValue& gradient = result.isList() ? result.toListRef().at(items[i]) : result;
      if (gradient.isTensor()) gradients[i] = gradient.toTensor();
    }
    return gradients;
  }

  static Stack operands(AutogradContext* context, const Formula& formula,
                        const c10::FunctionSchema& schema, const variable_list& incoming,
                        const std::vector<int>& sources, c10::Device device) {
    auto& data = context->saved_data;
    const variable_list tensors = context->get_saved_variables();
    const std::vector<int64_t> outputs = data["outputs"].toIntVector();
    auto next_tensor = tensors.begin();
    Stack stack;
    stack.reserve(formula.operands.size());
    for (const Operand& operand : formula.operands) {
      const std::string key = std::to_string(stack.size());
      const auto saved = data.find(key);
      IValue value;
      if (operand.kind == Operand::kLike && !saved->second.isNone()) {
        std::vector<c10::SymInt> sizes;
        for (const IValue& size : saved->second.toListRef()) sizes.push_back(size.toSymInt());
        const auto dtype = data.at(key + " dtype").toScalarType();
        value = at::empty({}, at::device(device).dtype(dtype)).expand_symint(sizes);
      } else if (operand.kind <= Operand::kResult) {
        value = saved != data.end() ? saved->second : IValue(*next_tensor++);
      } else if (operand.kind == Operand::kGradient) {
        const size_t place = std::ranges::find(outputs, operand.number) - outputs.begin();
        if (place < outputs.size() && incoming[place].defined()) value = incoming[place];
      } else if (operand.kind == Operand::kNeeds) {
        c10::List<bool> needs;
        for (int result = 0; result < std::ssize(schema.returns()); ++result) {
          needs.push_back(std::ranges::find(sources, result) != sources.end());
        }
        value = needs;
      } else if (operand.kind == Operand::kDefault) {
        value = schema.arguments()[stack.size()].default_value().value_or(IValue());
      } else if (operand.kind != Operand::kNone) {
        value =
            operand.kind == Operand::kBool ? IValue(operand.number != 0) : IValue(operand.number);
      }
      stack.push_back(std::move(value));
    }
    return stack;
  }
};

void run_below_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowAutograd below;
  op.handle().redispatchBoxed(keys & c10::after_autograd_keyset, &stack);
}

void record_formula(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  const Stack arguments = stack;
  run_below_autograd(op, keys, stack);
  Forward call{op, arguments, stack, {}, {}, {}};
  variable_list inputs;
  for (int64_t i = 0; i < std::ssize(arguments); ++i) {
    int64_t item = -1;
    delegate::for_each_tensor(arguments[i], [&](const Tensor& tensor) {
      ++item;
      if (!needs_gradient(tensor)) return;
      inputs.push_back(tensor);
      call.inputs.push_back(i);
      call.items.push_back(item);
    });
  }
  const Formula& formula = op.entry().backward;
  for (int64_t i = 0; i < std::ssize(stack); ++i) {
    const auto is_its_gradient = [&](const Operand& operand) {
      return operand.kind == Operand::kGradient && operand.number == i;
    };
    if (stack[i].isTensor() && stack[i].toTensor().defined() &&
        torch::autograd::isDifferentiableType(stack[i].toTensor().scalar_type()) &&
        (formula.op.empty() || std::ranges::any_of(formula.operands, is_its_gradient))) {
      call.outputs.push_back(i);
    }
  }
  // The results are new, so they take their history in place.
  if (!call.outputs.empty()) NpuOperator::apply(at::TensorList(inputs), call);
}

void check_writable(const Operator& op, const Stack& stack) {
  for (const size_t index : op.written()) {
    if (op.returns_as_new(index)) continue;
    delegate::for_each_tensor(stack[index], [&](const Tensor& tensor) {
      if (!c10::GradMode::is_enabled() || !tensor.requires_grad() || !tensor.is_leaf()) return;
      runtime::fail(op.info().name, kOpsParam,
                    op.schema().arguments()[index].name() +
                        " is a leaf that requires grad, so it can be written only under "
                        "torch.no_grad()");
    });
  }
}

bool has_steps_gradient(const Operator& op) {
  const std::string_view gradient = op.entry().backward.op;
  return !gradient.empty() && Operator::named(gradient).entry().role == Role::kGradient;
}

}  // namespace

void run_with_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  bool differentiated = false;
  bool has_tangent = false;
  c10::DispatchKeySet held;
  for (const IValue& value : stack) {
    delegate::for_each_tensor(value, [&](const Tensor& tensor) {
      differentiated |= needs_gradient(tensor);
      has_tangent |= tensor._fw_grad(/*level=*/0).defined();
      held = held | tensor.key_set();
    });
  }
  if (!differentiated) return run_below_autograd(op, keys, stack);
  if (!op.written().empty()) {
    check_writable(op, stack);
    return op.write_through_functional(stack);
  }
  // Second derivatives, forward mode and torch.func need a composed operator's steps.
  const bool transformed = held.has(c10::DispatchKey::FuncTorchGradWrapper);
  if (op.entry().role == Role::kGradient ||
      ((has_tangent || transformed) && has_steps_gradient(op))) {
    return transformed || held.has(c10::DispatchKey::Python) ? op.compose(stack)
                                                             : op.launch_above_autograd(stack);
  }
  record_formula(op, keys, stack);
}

}  // namespace foothill::ops::table
