#include "dispatch/direct.h"

#include <utility>

#include "delegate/delegate.h"
#include "dispatch/dry/kernels.h"
#include "dispatch/launch.h"
#include "runtime/kernel_scope.h"

namespace foothill::dispatch {

using runtime::KernelScope;

bool only_runs() {
  return KernelScope::runs_steps() && !dry::intercepts();
}

namespace detail {

DirectOperator::DirectOperator(const char* name, const char* overload)
    : handle_(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload)),
      info_(info_of(handle_)),
      delegated_(handle_, delegate::Delegated(handle_.schema())) {
  TORCH_INTERNAL_ASSERT(!info_.substitute, name, " would not see its substituted arguments");
}

at::Tensor DirectOperator::launch(Values arguments, Step step) const {
  // Captures and dry runs put other results in the kernel's place, and need a stack for that.
  if (runtime::streams::any_diverted() || dry::is_dry() || KernelScope::active()) [[unlikely]] {
    c10::Stack stack(arguments.begin(), arguments.end());
    launch_boxed(info_, stack, [&] {
      at::Tensor result = step(ResultStrides::kPyTorchs);
      stack.resize(1);
      if (result.defined()) stack[0] = std::move(result);
    });
    return std::move(stack[0]).toTensor();
  }
  c10::IValue result;
  dispatch::launch(info_, arguments, [&] {
    result = step(ResultStrides::kContiguous);
    return result.toTensor().defined() ? Values(&result, 1) : arguments.first(1);
  });
  return std::move(result).toTensor();
}

at::Tensor DirectOperator::delegate(ConstValues arguments) const {
  c10::Stack stack(arguments.begin(), arguments.end());
  delegated_(handle_, {}, &stack);
  return std::move(stack[0]).toTensor();
}

}  // namespace detail
}  // namespace foothill::dispatch
