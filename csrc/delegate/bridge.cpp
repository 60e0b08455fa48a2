#include "delegate/bridge.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include "delegate/aliases.h"
#include "delegate/values.h"
#include "runtime/device/device.h"
#include "runtime/errors.h"

namespace foothill::delegate {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct CpuAlias : torch::autograd::Function<CpuAlias> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& tensor) {
    context->saved_data["device"] = tensor.device();
    at::Tensor alias = cpu_alias(tensor, Access::kRead);
    // So that backward notices if the tensor has been changed in the meantime.
    if (!tensor.is_inference() && !alias.is_inference()) {
      alias.unsafeGetTensorImpl()->set_version_counter(
          tensor.unsafeGetTensorImpl()->version_counter());
    }
    return alias;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {gradients[0].to(context->saved_data["device"].toDevice())};
  }
};

// The CPU branch would draw dropout from the CPU's generator, and ignore npu autocast.
bool can_bridge(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  const auto dropout = schema.argumentIndexWithName("dropout");
  const auto train = schema.argumentIndexWithName("train");
  const bool drops =
      dropout && train && arguments[*dropout].toDouble() > 0 && arguments[*train].toBool();
  return all_plain(arguments) && !drops && !at::autocast::is_autocast_enabled(runtime::kNpu);
}

}  // namespace

void bridge(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  const c10::Device device = (*stack)[first].toTensor().device();
  if (device.type() != runtime::kNpu ||
      !can_bridge(schema, c10::ArrayRef<c10::IValue>(*stack).slice(first))) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
    return;
  }

  for (size_t i = first; i < stack->size(); ++i) {
    const std::string& name = schema.arguments()[i - first].name();
    if (name == "batch_sizes") continue;  // A packed sequence keeps these on the CPU.
    map_tensors((*stack)[i], [&](const at::Tensor& tensor) {
      if (tensor.device() != device) {
        runtime::fail_on_mixed_devices(schema.name(), name, tensor.device(), device);
      }
      return CpuAlias::apply(tensor);
    });
  }
  {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    op.callBoxed(stack);
  }
  // Copied, since the CPU's backward holds on to the results.
  for (size_t i = first; i < stack->size(); ++i) {
    map_tensors((*stack)[i], [&](const at::Tensor& result) { return result.to(device); });
  }
}

}  // namespace foothill::delegate
