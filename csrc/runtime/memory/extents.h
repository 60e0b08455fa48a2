// The allocation that an address lies in, for kernels that are given raw addresses.
#pragma once

#include <cstddef>
#include <span>

namespace foothill::runtime {

// The bytes that were asked for, and none if no such allocation is in use.
std::span<const std::byte> pinned_extent_of(const void* data);
std::span<const std::byte> device_extent_of(const void* data);

}  // namespace foothill::runtime
