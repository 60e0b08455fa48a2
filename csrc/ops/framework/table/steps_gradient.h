// The gradient of an operator that is composed from ATen: autograd's own, of a second run.
#pragma once

#include <ATen/core/function_schema.h>

#include "ops/framework/boxed.h"
#include "ops/framework/call.h"

namespace foothill::ops::table {

// `operands` are a gradient for each result of `forward`, its arguments, and a mask. The mask and
// the results have a place for each tensor argument. The results are new and contiguous.
Stack differentiate_steps(const Call& call, const c10::FunctionSchema& forward,
                          const Stack& operands, bool create_graph,
                          c10::function_ref<void(Stack&)> function);

}  // namespace foothill::ops::table
