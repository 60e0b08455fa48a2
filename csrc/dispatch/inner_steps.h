// A kernel that runs above autograd has its inner steps recorded, and their derivatives later run
// one by one. On the card they are a single kernel too, so the rules must pass them by.
#pragma once

#include <c10/util/FunctionRef.h>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Runs `kernel`, and marks the autograd nodes that it has put behind its results.
Values record_as_inner_steps(c10::function_ref<Values()> kernel);

// Whether this thread is running a marked node.
bool is_inner_step();

// Whether autograd itself is making this call, as opposed to the program. A checkpoint's second
// forward is the program's, though it runs during backward.
bool is_autograds_step();

}  // namespace foothill::dispatch
