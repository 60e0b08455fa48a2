// A dry run's launch is a real run's, down to the kernels that touch memory. Each of those runs
// only if its tensors are small and known, and otherwise leaves results with a shape and no values.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include "dispatch/dry/values.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch::dry {

// True in a dry run, but not within a kernel that has been allowed to run.
bool intercepts();

// At start-up: once, and then for each ATen operator that has an own kernel.
void start();
void note_own_kernel(const c10::FunctionSchema& schema);

// In place of `kernel`, which replaces the arguments at the top of the stack with the results.
void run(const OperatorInfo& op, c10::Stack& stack, c10::function_ref<void()> kernel,
         bool above_autograd);

// The same for generated code. `reads` include `writes`.
void run_generated(at::TensorList reads, at::TensorList writes, c10::function_ref<void()> kernel);

}  // namespace foothill::dispatch::dry
