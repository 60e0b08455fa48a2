// For the few functions that run above autograd, and call other operators: those of entries that
// are `composite` or have a `front`.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <vector>

namespace foothill::ops {

using Stack = std::vector<c10::IValue>;

// Goes through the dispatcher, so that autograd and tracing see it. `name` is such as
// "npu::npu_slice.out". Arguments that are left out at the end take their defaults.
Stack call_operator(const char* name, Stack arguments);

// What follows a front.
struct Next {
  c10::ArrayRef<c10::IValue> arguments;  // The call's own.
  c10::function_ref<Stack()> proceed;    // Runs the operator on them, with autograd.
};

}  // namespace foothill::ops
