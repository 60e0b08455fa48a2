// A 64-bit checksum that keeps up with memory. It tells of any change that was not crafted to pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace foothill::runtime {

// The same on any number of threads.
uint64_t checksum(std::span<const std::byte> bytes);

}  // namespace foothill::runtime
