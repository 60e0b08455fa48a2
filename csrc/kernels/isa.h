// The instruction sets that the kernels were compiled for, and the choice among them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace foothill::kernels {

// Those that this processor can run, best first.
std::vector<std::string> available_isas();

std::string current_isa();

// Makes the kernels use nothing better than `name`, in any letter case; empty lifts the cap.
// Throws std::invalid_argument, listing the choices, if this build has no such instruction set.
// No kernel may be running.
void cap_isa(std::string_view name);

}  // namespace foothill::kernels
