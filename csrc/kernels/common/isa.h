// The instruction sets that the kernels were compiled for, and the choice among them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace foothill::kernels {

// Those that this processor can run, best first.
std::vector<std::string> available_isas();

std::string current_isa();

// "amx" is "avx512_vnni" with Intel's Advanced Matrix Extensions.
bool uses_amx();

// Throws std::invalid_argument, listing the choices, unless `name` is empty or an instruction set
// of this build, in any letter case.
void check_isa(std::string_view name);

// Makes the kernels use nothing better than `name`; empty lifts the cap. No kernel may be running.
void cap_isa(std::string_view name);

}  // namespace foothill::kernels
