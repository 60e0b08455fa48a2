#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace foothill::delegate {

// A boxed kernel for composites that branch on the device type, and are much quicker on their CPU
// branch. It runs that branch under autograd, on aliases or differentiable copies of the arguments.
void bridge(const c10::OperatorHandle& op, c10::Stack* stack);

}  // namespace foothill::delegate
