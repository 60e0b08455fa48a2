// All that is known of device memory. Only for this folder's sources, under `mutex`.
//
// Each allocation has two blocks: its bytes in the host's memory, and its place in the card's.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "runtime/fork.h"
#include "runtime/machine.h"
#include "runtime/memory/block_pool.h"
#include "runtime/memory/card_cache.h"
#include "runtime/memory/graph_pools.h"
#include "runtime/memory/host_memory.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/snapshot.h"
#include "runtime/report/memory_use.h"

namespace foothill::runtime::memory {

struct DeviceMemory {
  CardCache card;
  BlockPool host;
  size_t mapped = 0;                  // Of the host's memory, private pools included.
  c10::CachingAllocator::Stat taken;  // The part of that in use, scratch included.
};

struct History {
  Recording recording;
  std::deque<Event> events;

  // Returns the event's context, if that is wanted.
  Context note(Action action, c10::Stream stream, uintptr_t address, size_t bytes) {
    return recording.is_on() ? record(action, stream, address, bytes) : nullptr;
  }

 private:
  Context record(Action action, c10::Stream stream, uintptr_t address, size_t bytes);
};

struct Allocation {
  void* data;
  BlockPool::Block* block;
  size_t requested;
  c10::DeviceIndex device;
  Origin origin;
  GraphPool* pool;
  CardCache::Block* on_card = nullptr;  // Null unless it is counted.
  size_t requested_on_card = 0;
  bool is_scratch = false;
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
  std::optional<CacheConfig> config;
  uint64_t serial = 0;
  size_t host_bytes = host_memory();
};

inline ForkSafeMutex mutex;

inline Memory& all() {
  static Memory* const instance = new Memory;
  return *instance;
}

// The rest is counting.cpp's.

// It is read at its first use, because programs set the variable after their imports.
const CacheConfig& config();

// Whether this thread is inside a OneKernel, which then counts the allocation at its end.
bool counts_later();
void count_later(const Allocation& allocation);

// Gives it a place on the card, or throws torch.OutOfMemoryError.
void count(Allocation& allocation, size_t bytes, const Holder& holder);
// The program has let go of it. Its place stays taken until it is given back.
void uncount(Allocation& allocation);

void note_reserved(c10::DeviceIndex device);

[[noreturn]] void card_is_full(c10::DeviceIndex device, size_t bytes, const Holder& holder);
[[noreturn]] void host_is_full(c10::DeviceIndex device, size_t bytes, const Holder& holder);

}  // namespace foothill::runtime::memory
