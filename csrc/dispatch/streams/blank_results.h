#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// The results of a call that does not run: new tensors with their shapes and no values, or the
// arguments that it returns. An `out` is resized. No argument's values are read or written. Call it
// inside a KernelScope.
torch::jit::Stack blank_results(const c10::OperatorHandle& op, ConstValues arguments,
                                c10::Device device);

}  // namespace foothill::dispatch
