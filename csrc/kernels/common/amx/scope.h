// The tile configuration that every AMX kernel uses: eight tiles of 16 rows by 64 bytes.
#pragma once

#include <cstdint>

namespace foothill::kernels {

// The rows of a tile, and the 32-bit words in each.
inline constexpr int64_t kAmxRows = 16;

// Loads that configuration on the calling thread, where uses_amx() holds. Scopes must not nest.
class AmxScope {
 public:
  AmxScope();
  ~AmxScope();  // Releasing the tiles makes context switches cheap again.
  AmxScope(const AmxScope&) = delete;
  AmxScope& operator=(const AmxScope&) = delete;
};

}  // namespace foothill::kernels
