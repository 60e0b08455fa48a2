// Shows the detector the CPU's operators on pinned memory, which pass no launch.
#pragma once

#include <atomic>

namespace foothill::runtime::races {

// Watching slows every operator, so it is on only while a copy may be pending. The caller holds the
// detector's lock.
void watch_host_operators(bool on);

extern std::atomic<bool> watching_host;
inline bool is_watching_host() {
  return watching_host.load(std::memory_order_relaxed);
}

}  // namespace foothill::runtime::races
