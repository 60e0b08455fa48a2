// Autograd for operators whose backward pass is one call of another operator.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "ops/framework/define.h"
#include "runtime/errors.h"

namespace foothill::ops::fused {

using torch::autograd::variable_list;

// Calls the operator that kFunction implements, unseen by autograd. Give each function one name.
template <auto kFunction, class... Arguments>
auto below_autograd(const char* name, const Arguments&... arguments) {
  static const auto op = find_operator<std::remove_pointer_t<decltype(kFunction)>>(name);
  const at::AutoDispatchBelowADInplaceOrView guard;
  return op.call(arguments...);
}

// A forward-mode tangent counts, so that it is refused and not dropped.
inline bool needs_gradient(const at::Tensor& tensor) {
  return tensor.defined() && ((at::GradMode::is_enabled() && tensor.requires_grad()) ||
                              tensor._fw_grad(/*level=*/0).defined());
}

// Backward is op(first result's gradient, saved..., options..., other results' gradients...),
// which returns a gradient for each input.
struct Backward {
  std::string_view op = {};
  c10::ArrayRef<at::Tensor> saved = {};
  c10::ArrayRef<c10::IValue> options = {};
  std::string_view missing = {};  // In place of an operator: what has no derivative.
  bool repeats_first = false;     // The first gradient serves the first two inputs.
};

struct FusedOperator : torch::autograd::Function<FusedOperator> {
  // Wrapped, or autograd would take the results for inputs.
  struct Computed {
    at::TensorList results;
    Backward backward;
  };

  static variable_list forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                               const Computed& computed) {
    context->save_for_backward(computed.backward.saved.vec());
    context->saved_data["op"] = std::string(computed.backward.op);
    context->saved_data["missing"] = std::string(computed.backward.missing);
    context->saved_data["options"] = c10::ivalue::Tuple::create(computed.backward.options.vec());
    context->saved_data["repeats_first"] = computed.backward.repeats_first;
    context->set_materialize_grads(computed.results.size() == 1);
    return computed.results.vec();
  }

  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& incoming) {
    const std::string& missing = context->saved_data["missing"].toStringRef();
    if (!missing.empty()) runtime::fail(missing, runtime::kOpsNotSupport, "it has no derivative");
    const variable_list saved = context->get_saved_variables();
    const auto& options = context->saved_data["options"].toTupleRef().elements();
    torch::jit::Stack stack{incoming[0]};
    stack.insert(stack.end(), saved.begin(), saved.end());
    stack.insert(stack.end(), options.begin(), options.end());
    stack.insert(stack.end(), incoming.begin() + 1, incoming.end());
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(context->saved_data["op"].toStringRef().c_str(), "")
        .callBoxed(stack);
    if (context->saved_data["repeats_first"].toBool()) stack.insert(stack.begin(), stack.front());
    variable_list gradients(stack.size() + 1);  // The last is for `computed`.
    std::ranges::transform(stack, gradients.begin(), [](auto& value) { return value.toTensor(); });
    return gradients;
  }
};

// Gives new `results` their history, in place. The operator's other results have no gradient.
inline void set_backward(at::TensorList results, at::TensorList inputs, const Backward& backward) {
  if (std::ranges::any_of(inputs, needs_gradient)) {
    FusedOperator::apply(inputs, FusedOperator::Computed{results, backward});
  }
}

}  // namespace foothill::ops::fused
