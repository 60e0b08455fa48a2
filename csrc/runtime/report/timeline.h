// One device's memory over time, in a fixed space: when the run outgrows the slots, neighbours
// merge and each slot covers twice as long.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace foothill::runtime {

// What a block is for, in the order of Use in foothill/report/breakdown.py.
enum class Use : uint8_t { kParameters, kGradients, kOptimizerState, kActivations, kOther };
inline constexpr size_t kUses = 5;

// Starts as zeroed memory. foothill/report/memory_record.py reads this layout.
struct Timeline {
  static constexpr int64_t kSlots = 512;
  static constexpr int64_t kFirstSlotNanoseconds = 1'000'000;

  struct Moment {
    int64_t tick;  // Counts allocations.
    int64_t allocated;
    int64_t reserved;
    std::array<int64_t, kUses> by_use;
  };

  int64_t doublings;
  int64_t used;  // Slots.
  Moment current;
  std::array<Moment, kSlots> fullest;  // Each with the most that was reserved during its slot.

  void add(int64_t nanoseconds, const Moment& moment) {
    while (slot_at(nanoseconds) >= kSlots) thin();
    const int64_t slot = slot_at(nanoseconds);
    for (; used <= slot; ++used) fullest[used] = current;
    fullest[slot] = fuller(fullest[slot], moment);
    current = moment;
  }

  // A block that has been there since `tick` turns out to be for something else.
  void relabel(int64_t tick, int64_t bytes, size_t from, size_t to) {
    const auto shift = [&](Moment& moment) {
      moment.by_use[from] -= bytes;
      moment.by_use[to] += bytes;
    };
    shift(current);
    for (int64_t i = used - 1; i >= 0 && fullest[i].tick >= tick; --i) shift(fullest[i]);
  }

 private:
  static Moment fuller(const Moment& earlier, const Moment& later) {
    Moment result = later.allocated > earlier.allocated ? later : earlier;
    result.reserved = std::max(earlier.reserved, later.reserved);
    return result;
  }

  int64_t slot_at(int64_t nanoseconds) const {
    return nanoseconds / kFirstSlotNanoseconds >> doublings;
  }

  void thin() {
    for (int64_t i = 0; i < used; i += 2) {
      fullest[i / 2] = fuller(fullest[i], fullest[std::min(i + 1, used - 1)]);
    }
    used = (used + 1) / 2;
    ++doublings;
  }
};

}  // namespace foothill::runtime
