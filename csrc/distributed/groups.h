// The groups of this process, taken together.
#pragma once

#include <string_view>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace foothill::distributed {

// The open group with this communicator name, for the operators that take it as `hcom`.
c10::intrusive_ptr<c10d::Backend> find_group(std::string_view op, std::string_view name);

// Waits for the asynchronous work of every group, as synchronising a card does. Throws the error of
// work that nothing has waited for.
void synchronize();

// A wait on a future is PyTorch's own, and only the future's completion ends it. So for Ctrl-C this
// closes the groups that have futures pending.
void interrupt_futures();

// Gives unfinished work a few seconds, and then fails it, so that no thread outlives Python.
void finish_at_exit();

}  // namespace foothill::distributed
