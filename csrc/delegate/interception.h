// Lets a dry run decide, for each delegated call, whether the CPU's kernel runs.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace foothill::delegate {

// Must leave the results in place of the arguments, as `kernel` does. Set once, at start-up.
using Interceptor = void (*)(const c10::OperatorHandle& op, c10::Stack& stack,
                             c10::function_ref<void()> kernel);
extern Interceptor interceptor;

}  // namespace foothill::delegate
