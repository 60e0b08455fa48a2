#pragma once

#include "ops/framework/table/operator.h"

namespace foothill::ops::table {

// The Autograd kernel: runs the operator below autograd, and gives its results their history.
void run_with_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack);

}  // namespace foothill::ops::table
