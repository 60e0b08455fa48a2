// When a result is better written past the caches.
#pragma once

#include <cstdint>

namespace foothill::kernels {

// Whether a pass over this many bytes, read and written, would find few of them in a last-level
// cache that other data shares. A streaming store then saves reading each line of the result.
// The size is fixed, because what the system reports may be that of all a socket's caches together.
constexpr bool outgrows_cache(int64_t bytes) {
  return bytes > int64_t{16} << 20;
}

// As streaming stores need.
inline bool starts_line(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 64 == 0;
}

}  // namespace foothill::kernels
