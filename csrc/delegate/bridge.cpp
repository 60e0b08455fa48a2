#include "delegate/bridge.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include "delegate/aliases.h"
#include "delegate/values.h"
#include "runtime/device/device.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/dry.h"

namespace foothill::delegate {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The CPU's backward runs outside any launch, so what it saves must not be device memory.
struct CpuCopy : torch::autograd::Function<CpuCopy> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& tensor) {
    context->saved_data["device"] = int64_t{tensor.device().index()};
    at::Tensor copy = tensor.cpu();
    // So that backward notices if the tensor has been changed in the meantime.
    if (!tensor.is_inference()) {
      copy.unsafeGetTensorImpl()->set_version_counter(
          tensor.unsafeGetTensorImpl()->version_counter());
    }
    return copy;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto index = static_cast<c10::DeviceIndex>(context->saved_data["device"].toInt());
    return {gradients[0].to(c10::Device(runtime::kNpu, index))};
  }
};

bool records_gradient(c10::ArrayRef<c10::IValue> arguments) {
  bool found = false;
  for (const c10::IValue& value : arguments) {
    for_each_tensor(value, [&](const at::Tensor& tensor) { found |= tensor.requires_grad(); });
  }
  return found && at::GradMode::is_enabled();
}

// The CPU branch would draw dropout from the CPU's generator, ignore npu autocast, and
// be no part of a graph or a dry run.
bool can_bridge(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  const auto dropout = schema.argumentIndexWithName("dropout");
  const auto train = schema.argumentIndexWithName("train");
  const bool drops =
      dropout && train && arguments[*dropout].toDouble() > 0 && arguments[*train].toBool();
  const bool recorded = runtime::KernelScope::active() && !runtime::KernelScope::runs_steps();
  return all_plain(arguments) && !drops && !recorded && !runtime::memory::is_dry() &&
         !at::autocast::is_autocast_enabled(runtime::kNpu);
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

  const bool copies = records_gradient(c10::ArrayRef<c10::IValue>(*stack).slice(first));
  for (size_t i = first; i < stack->size(); ++i) {
    const std::string& name = schema.arguments()[i - first].name();
    if (name == "batch_sizes") continue;  // A packed sequence keeps these on the CPU.
    map_tensors((*stack)[i], [&](const at::Tensor& tensor) {
      if (tensor.device() != device) {
        runtime::fail_on_mixed_devices(schema.name(), name, tensor.device(), device);
      }
      return copies ? CpuCopy::apply(tensor) : cpu_alias(tensor, Access::kRead);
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
