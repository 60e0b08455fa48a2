// Launches as tasks, for a stream that is capturing or held.
#pragma once

#include <ATen/core/stack.h>

#include <memory>

#include "dispatch/launch.h"

namespace foothill::dispatch {

// Replaces the arguments at the top of the stack with results that have no values yet. `op` must
// last for good.
void record_call(const OperatorInfo& op, const Verdict& verdict, c10::Stream stream,
                 torch::jit::Stack& stack);

// `op` takes the two lists.
void record_work(std::shared_ptr<const OperatorInfo> op, c10::Stream stream, at::TensorList reads,
                 at::TensorList writes, Repeatable kernel);

}  // namespace foothill::dispatch
