// What a dry run makes up in place of values. docs/guide/dry-run.md lists it for users.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "dispatch/operator_info.h"

namespace foothill::dispatch::dry {

// 1 in floats, which is finite and can be divided by. 0 in the rest, which is a valid index. Large
// tensors on the device are left alone, and those on the host get zeros, which take no memory.
void fill_with_placeholders(const at::Tensor& tensor);

// For the results of a call that did not run, which have been filled as above. Where programs rely
// on it, makes them look as the operator's do: indices differ, and counts add up.
void make_plausible(const c10::OperatorHandle& op, ConstValues arguments, ConstValues results);

// Whether make_plausible() knows better than a kernel that runs on placeholders.
bool has_own_placeholders(const c10::OperatorHandle& op);

}  // namespace foothill::dispatch::dry
