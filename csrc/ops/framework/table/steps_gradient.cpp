#include "ops/framework/table/steps_gradient.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

#include "runtime/plain_tensor.h"

namespace foothill::ops::table {
namespace {

using torch::autograd::edge_list;
using torch::autograd::Engine;
using torch::autograd::variable_list;
using torch::autograd::impl::gradient_edge;

bool takes_tensor(const c10::Argument& parameter) {
  return parameter.type()->isSubtypeOf(*c10::OptionalType::ofTensor());
}

// The gradients of arguments[wanted[i]], undefined where no result depends on it.
variable_list run_autograd(Stack arguments, const std::vector<size_t>& wanted,
                           c10::ArrayRef<c10::IValue> incoming, bool create_graph,
                           c10::function_ref<void(Stack&)> function) {
  const c10::InferenceMode with_autograd(false);
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::impl::ForceDispatchKeyGuard with_views(
      keys.included_, keys.excluded_.remove(c10::DispatchKey::ADInplaceOrView));
  // There are no device threads. The guard of inference mode restores this too.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  // A checkpoint or an offloader must not take the steps' tensors for the program's.
  const bool was_tracing = at::SavedTensorDefaultHooks::set_tracing(true);
  const auto restore =
      c10::make_scope_exit([&] { at::SavedTensorDefaultHooks::set_tracing(was_tracing); });

  for (c10::IValue& value : arguments) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const Tensor tensor =
        value.toTensor().is_inference() ? value.toTensor().clone() : value.toTensor();
    // A view tells apart two arguments that are one tensor.
    value = create_graph && tensor.requires_grad() ? tensor.view_as(tensor) : tensor.detach();
  }
  edge_list inputs;
  for (const size_t index : wanted) {
    const Tensor& input = arguments[index].toTensor();
    inputs.push_back(gradient_edge(input.requires_grad() ? input : input.requires_grad_()));
  }
  function(arguments);

  edge_list outputs;
  variable_list gradients;
  for (size_t i = 0; i < incoming.size(); ++i) {
    if (!incoming[i].isTensor() || !incoming[i].toTensor().defined()) continue;
    if (!arguments[i].toTensor().requires_grad()) continue;
    outputs.push_back(gradient_edge(arguments[i].toTensor()));
    gradients.push_back(incoming[i].toTensor());
  }
  if (outputs.empty()) return variable_list(wanted.size());
  // Python's override refuses to run under the interpreter lock, which compiled autograd holds. No
  // other thread takes part, so none can wait for that lock.
  return Engine::get_default_engine().Engine::execute(outputs, gradients,
                                                      /*keep_graph=*/create_graph, create_graph,
                                                      /*accumulate_grad=*/false, inputs);
}

}  // namespace

Stack differentiate_steps(const Call& call, const c10::FunctionSchema& forward,
                          const Stack& operands, bool create_graph,
                          c10::function_ref<void(Stack&)> function) {
  const auto incoming = c10::ArrayRef(operands).slice(0, forward.returns().size());
  const Stack arguments(operands.begin() + std::ssize(incoming), operands.end() - 1);
  const c10::ArrayRef<c10::IValue> mask = operands.back().toListRef();
  std::vector<size_t> wanted;
  std::vector<size_t> places;
  Stack results;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!takes_tensor(forward.arguments()[i])) continue;
    if (mask.at(results.size()).toBool()) {
      wanted.push_back(i);
      places.push_back(results.size());
    }
    results.emplace_back(Tensor());
  }

  const variable_list gradients =
      call.is_meta() && !create_graph
          ? variable_list(wanted.size())
          : run_autograd(arguments, wanted, incoming, create_graph, function);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Tensor& gradient = gradients[i];
    if (!gradient.defined()) {
      results[places[i]] =
          at::zeros_like(arguments[wanted[i]].toTensor(), {}, at::MemoryFormat::Contiguous);
      continue;
    }
    // Autograd may hand a gradient straight through, to one input or to several.
    const bool is_own = runtime::is_plain(gradient) && gradient.use_count() == 1 &&
                        gradient.has_storage() && gradient.storage().use_count() == 1 &&
                        gradient.is_contiguous() && gradient.storage_offset() == 0;
    results[places[i]] = is_own ? gradient : gradient.clone(at::MemoryFormat::Contiguous);
  }
  return results;
}

}  // namespace foothill::ops::table
