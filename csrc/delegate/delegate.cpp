#include "delegate/delegate.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <optional>
#include <utility>

#include "delegate/aliases.h"
#include "delegate/interception.h"
#include "delegate/values.h"
#include "runtime/device/device.h"
#include "runtime/device/generator.h"
#include "runtime/errors.h"
#include "runtime/memory/allocators.h"

namespace foothill::delegate {
namespace {

using c10::DispatchKey;
using c10::IValue;

bool is_npu(c10::Device device) {
  return device.type() == runtime::kNpu;
}

bool holds(const c10::Argument& argument, c10::TypeKind kind) {
  const c10::TypePtr& type = argument.type();
  const auto* optional = type->castRaw<c10::OptionalType>();
  return (optional != nullptr ? optional->getElementType() : type)->kind() == kind;
}

}  // namespace

Interceptor interceptor = nullptr;

// The arguments of one call, on their way to the CPU.
class Delegated::Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, c10::ArrayRef<Role> roles, IValue* values)
      : schema_(schema), roles_(roles), values_(values), device_(find_device()) {}

  c10::DeviceIndex device() const { return device_.index(); }

  void move_to_cpu(Aliases& aliases) const {
    for (const bool written : {true, false}) {
      for (size_t i = 0; i < roles_.size(); ++i) {
        if (roles_[i].written == written) move_to_cpu(i, aliases);
      }
    }
  }

 private:
  // The first npu tensor decides, or else a factory's `device`.
  c10::Device find_device() const {
    std::optional<c10::Device> found;
    for (size_t i = 0; i < roles_.size() && !found; ++i) {
      for_each_tensor(values_[i], [&](const at::Tensor& tensor) {
        if (!found && tensor.is_privateuseone()) found = tensor.device();
      });
      if (values_[i].isDevice() && is_npu(values_[i].toDevice())) {
        found = runtime::resolve_device(std::optional(values_[i].toDevice()));
      }
    }
    if (found) return *found;
    runtime::fail(schema_.name(), runtime::kPtaParam,
                  "Expected a 'cpu' device type for generator but found 'npu'");
  }

  void move_to_cpu(size_t i, Aliases& aliases) const {
    IValue& value = values_[i];
    const Role role = roles_[i];
    if (role.is_generator) {
      value = runtime::cpu_generator_of(npu_generator(value));
    } else if (value.isDevice()) {
      if (is_npu(value.toDevice())) value = c10::Device(c10::DeviceType::CPU);
    } else {
      map_tensors(value, [&](at::Tensor tensor) {
        if (tensor.device() == device_) {
          return aliases.to_cpu(tensor, role.written ? Access::kWrite : Access::kRead);
        }
        if (tensor.is_cpu() && (role.may_be_on_cpu || (tensor.dim() == 0 && !role.written))) {
          return tensor;
        }
        runtime::fail_on_mixed_devices(schema_.name(), schema_.arguments()[i].name(),
                                       tensor.device(), device_);
      });
    }
  }

  // None must not reach the kernel, which would draw from the CPU's own stream.
  at::Generator npu_generator(const IValue& value) const {
    if (value.isNone() || !value.toGenerator().defined()) {
      return runtime::default_generator(device());
    }
    at::Generator generator = value.toGenerator();
    if (!is_npu(generator.device())) {
      runtime::fail(schema_.name(), runtime::kPtaParam,
                    c10::str("Expected a 'npu' device type for generator but found '",
                             generator.device().type(), "'"));
    }
    return generator;
  }

  const c10::FunctionSchema& schema_;
  c10::ArrayRef<Role> roles_;
  IValue* values_;
  c10::Device device_;
};

Delegated::Delegated(const c10::FunctionSchema& schema) {
  for (const c10::Argument& argument : schema.arguments()) {
    const std::string& name = argument.name();
    const c10::AliasInfo* alias = argument.alias_info();
    roles_.push_back(
        {// Batch norm writes its running statistics without declaring it.
         .written = (alias != nullptr && alias->isWrite()) || name.starts_with("running_"),
         .may_be_on_cpu =
             *argument.type() == *c10::ListType::ofOptionalTensors() || name.ends_with("_lengths"),
         .is_generator = holds(argument, c10::TypeKind::GeneratorType)});
  }
}

void Delegated::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                           c10::Stack* stack) const {
  const auto kernel = [&] {
    const size_t first = stack->size() - roles_.size();
    const Arguments arguments(op.schema(), roles_, stack->data() + first);
    Aliases aliases(arguments.device());
    arguments.move_to_cpu(aliases);
    {
      const c10::impl::ExcludeDispatchKeyGuard below_autograd(
          c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
      const runtime::ScratchScope scratch(arguments.device());
      op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
    }
    aliases.write_back();
    for (size_t i = first; i < stack->size(); ++i) {
      map_tensors((*stack)[i], [&](at::Tensor result) { return aliases.adopt(std::move(result)); });
    }
  };
  interceptor != nullptr ? interceptor(op, *stack, kernel) : kernel();
}

}  // namespace foothill::delegate
