// The one path of all work on device memory: check the rules, tell the observer, execute.
//
// A launch is what would be one kernel on the card. What its kernel calls in turn is Foothill's
// means and not the user's program, so those calls only execute.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <string_view>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Runs on the arguments, which it may use up, and gives the results.
using Kernel = c10::function_ref<Values()>;

void launch(const OperatorInfo& op, Values arguments, Kernel kernel);

// For a boxed kernel, which replaces the arguments at the top of the stack with its results.
void launch_boxed(const OperatorInfo& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel);

// For work that is not an operator, such as a collective or a compiled kernel. It has no rules.
void launch(std::string_view name, at::TensorList reads, at::TensorList writes,
            c10::function_ref<void()> kernel);

// For tensors without values, whether fake or meta: a launch's rules, and a kernel that gives only
// the shapes of the results. No memory is touched, so the observer is not told.
void rehearse(const OperatorInfo& op, Values arguments, Kernel kernel);

}  // namespace foothill::dispatch
