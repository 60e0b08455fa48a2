// The one path of all work on device memory: check the rules, take a place on a stream, execute.
//
// A launch is what would be one kernel on the card. What its kernel calls in turn is Foothill's
// means and not the user's program, so those calls only execute.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <string_view>

#include "dispatch/operator_info.h"
#include "runtime/streams/backlog.h"

namespace foothill::dispatch {

// Runs on the arguments, which it may use up, and gives the results.
using Kernel = c10::function_ref<Values()>;

// `kernel` replaces the arguments at the top of the stack with the results. If the stream is
// capturing or held, a task calls the operator later in its place. But where autograd must see the
// kernel's steps, it runs now, and each step becomes a task.
void launch_boxed(const OperatorInfo& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel, bool above_autograd = false);

// The same without a stack. Only while no stream is diverted.
void launch(const OperatorInfo& op, Values arguments, Kernel kernel);

// These three are for work that is not an operator, and has no rules.

// In a graph, only the operators that `kernel` calls are replayed.
void launch(std::string_view name, at::TensorList reads, at::TensorList writes,
            c10::function_ref<void()> kernel);

// The stream must not be diverted.
void launch_on(c10::Stream stream, std::string_view name, at::TensorList reads,
               at::TensorList writes, c10::function_ref<void()> kernel);

// For a diverted stream. `kernel` runs later, on the tensors that it is given.
using Repeatable = std::function<void(at::TensorList reads, at::TensorList writes)>;
void launch_later(c10::Stream stream, std::string_view name, at::TensorList reads,
                  at::TensorList writes, Repeatable kernel);

// The rest of a launch that was kept as a task.
void execute_in_turn(const OperatorInfo& op, Values arguments, const Verdict& verdict,
                     const runtime::streams::Turn& turn, Kernel kernel);

// For tensors without values, whether fake or meta: a launch's rules, and a kernel that gives only
// the shapes of the results. No memory is touched, so the observer is not told.
void rehearse(const OperatorInfo& op, Values arguments, Kernel kernel);

}  // namespace foothill::dispatch
