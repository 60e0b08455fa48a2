// Software prefetch, and when to use non-temporal ("streaming") stores.
#pragma once

#include <cstdint>

namespace foothill::kernels {

inline constexpr int64_t kCacheLine = 64;

// Prefetch into L2 if the lines are a large power of two apart: they would evict each other from
// L1.
enum CacheLevel : uint8_t { kL1 = 3, kL2 = 2 };

// Fetches `count` elements from base + offset on. Were this not inlined, GCC would drop the call as
// having no effect, and the same goes for a function that only calls it.
template <CacheLevel kLevel, class T>
[[gnu::always_inline]] inline void prefetch(const T* base, int64_t offset, int64_t count = 1) {
  // The address may lie beyond the data, which pointer arithmetic would not allow.
  const uintptr_t first = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
  for (uintptr_t i = 0; i < count * sizeof(T); i += kCacheLine) {
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(first + i), 0, kLevel);
  }
}

// Whether a pass over this many bytes, read and written, would find few of them in a last-level
// cache that other data shares. A streaming store then saves reading each line of the result.
// The size is fixed, because what the system reports may be that of all a socket's caches together.
constexpr bool outgrows_cache(int64_t bytes) {
  return bytes > int64_t{16} << 20;
}

template <class T>
int64_t elements_before_line(const T* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kCacheLine / sizeof(T));
}

// Non-temporal stores need this alignment.
inline bool starts_line(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kCacheLine == 0;
}

}  // namespace foothill::kernels
