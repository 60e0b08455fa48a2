#pragma once

#include <cstddef>
#include <string>

namespace foothill::runtime {

// The most that this process can touch before Linux kills it: the machine's memory, or the least
// limit on its control group and those above. `root` stands for / in tests.
size_t host_memory(const std::string& root = "");

}  // namespace foothill::runtime
