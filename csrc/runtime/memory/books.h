// All that is known of device memory. Only for memory.cpp and snapshot.cpp, under `mutex`.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <vector>

#include "runtime/fork.h"
#include "runtime/machine.h"
#include "runtime/memory/block_pool.h"
#include "runtime/memory/graph_pools.h"
#include "runtime/memory/host_memory.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/snapshot.h"

namespace foothill::runtime::memory {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingDeviceAllocator::DeviceStats;
using Block = BlockPool::Block;

// A StatArray holds the total, then the small pool's share, then the large pool's.
inline void add(StatArray& stats, bool small, size_t amount) {
  stats[0].increase(amount);
  stats.at(small ? 1 : 2).increase(amount);
}

inline void subtract(StatArray& stats, bool small, size_t amount) {
  stats[0].decrease(amount);
  stats.at(small ? 1 : 2).decrease(amount);
}

struct DeviceMemory {
  BlockPool pool;
  DeviceStats stats;
  Stat taken;  // Bytes in use, scratch included.
  double fraction = 1;

  size_t allocated() const { return stats.allocated_bytes[0].current; }
  size_t reserved() const { return stats.reserved_bytes[0].current; }
  static size_t capacity() { return settings().memory; }
  size_t free() const { return capacity() - std::min(reserved(), capacity()); }
  size_t limit() const { return static_cast<size_t>(fraction * static_cast<double>(capacity())); }

  template <class Visit>
  void for_each_stat(Visit visit) {
    for (StatArray* array : {&stats.allocation, &stats.segment, &stats.allocated_bytes,
                             &stats.reserved_bytes, &stats.requested_bytes}) {
      for (Stat& stat : *array) visit(stat);
    }
  }
};

struct History {
  Recording recording;
  std::deque<Event> events;

  // Returns the event's context, if that is wanted.
  Context note(Action action, c10::DeviceIndex device, const void* data, size_t bytes) {
    return recording.is_on() ? record(action, device, data, bytes) : nullptr;
  }

 private:
  Context record(Action action, c10::DeviceIndex device, const void* data, size_t bytes);
};

struct Allocation {
  void* data;
  Block* block;
  size_t requested;
  c10::DeviceIndex device;
  Origin origin;
  GraphPool* pool;
  bool counted = false;
  bool held_back = false;
  bool captured = false;  // By a graph, whose pool the race detector takes as one block.
  Context context = {};
};

struct Memory {
  std::array<DeviceMemory, chips::kMaxDevices> devices;
  ska::flat_hash_map<const void*, Allocation> allocations;
  std::multimap<const void*, Loan*> loans;  // Under each of their places.
  std::vector<Allocation> released_on_loan;
  GraphPools pools;
  History history;
  uint64_t serial = 0;
  size_t host_bytes = host_memory();
};

inline ForkSafeMutex mutex;

inline Memory& all() {
  static Memory* const instance = new Memory;
  return *instance;
}

}  // namespace foothill::runtime::memory
