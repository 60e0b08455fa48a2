// One device's allocated bytes over time, in a fixed space: when the run outgrows the slots,
// neighbours merge and each slot covers twice as long.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace foothill::runtime {

// Starts as zeroed memory. foothill/report/journal.py reads this layout.
struct Timeline {
  static constexpr int64_t kSlots = 512;
  static constexpr int64_t kFirstSlotNanoseconds = 1'000'000;

  int64_t doublings;
  int64_t used;  // Slots.
  int64_t current;
  int64_t largest_failed;  // The largest request that did not fit.
  std::array<int64_t, kSlots> peaks;

  void add(int64_t nanoseconds, int64_t allocated) {
    while (slot_at(nanoseconds) >= kSlots) thin();
    const int64_t slot = slot_at(nanoseconds);
    for (; used <= slot; ++used) peaks[used] = current;
    peaks[slot] = std::max(peaks[slot], allocated);
    current = allocated;
  }

 private:
  int64_t slot_at(int64_t nanoseconds) const {
    return nanoseconds / kFirstSlotNanoseconds >> doublings;
  }

  void thin() {
    for (int64_t i = 0; i < used; i += 2) {
      peaks[i / 2] = std::max(peaks[i], peaks[std::min(i + 1, used - 1)]);
    }
    used = (used + 1) / 2;
    ++doublings;
  }
};

}  // namespace foothill::runtime
