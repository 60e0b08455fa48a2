// Foothill for libtorch programs. This is the only header that is installed.
#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <unordered_map>
#include <vector>

namespace foothill {

// Gives libtorch the `npu` device, as the FOOTHILL_* variables describe it. Call it before anything
// else uses the device, and again in each other thread that runs backward.
// Throws std::invalid_argument if a variable is malformed.
void enable();

// Calls an operator as Python calls torch_npu.<name>, and gives its results. Arguments that are
// left out take their defaults. Throws c10::Error if the name or the arguments are wrong.
std::vector<c10::IValue> call(const std::string& name, std::vector<c10::IValue> arguments,
                              const std::unordered_map<std::string, c10::IValue>& keywords = {});

}  // namespace foothill
