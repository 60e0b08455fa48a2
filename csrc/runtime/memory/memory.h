// Each device's memory: its cache, its capacity and its statistics. Thread-safe.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace foothill::runtime::memory {

// Throws torch.OutOfMemoryError if the device or the host has no room. `bytes` is not zero.
void* allocate(c10::DeviceIndex device, size_t bytes);

// The same cache, for what a CPU kernel allocates while it serves the device. Its temporaries would
// not exist on a card, so scratch does not count as allocated unless it is claimed.
void* allocate_scratch(c10::DeviceIndex device, size_t bytes);

// Counts a scratch block as allocated, or throws torch.OutOfMemoryError. False if `data` is not the
// start of one on that device.
bool claim_scratch(c10::DeviceIndex device, const void* data);

// What the card's allocator would know of a block.
struct Origin {
  c10::Stream stream;  // The one that was current, and the only one that gets the block again.
  bool small;          // Small and large requests never share memory.
  uint64_t serial;     // Counts allocations.
};

// False if `data` was not allocated here.
bool release(void* data);

// Of the block that starts at `data`, unless it is in a graph's pool.
std::optional<Origin> origin(const void* data);
uint64_t last_serial();

// The same for all addresses in one block, or in one graph's pool. 0 for others' memory.
uintptr_t key_of(const void* data);

// The device whose block starts at `data`.
std::optional<c10::DeviceIndex> owner(const void* data);

// Memory in use by work that outlives its call. A block that is released meanwhile is not reused
// until its loans have ended. `data` may lie anywhere in the block.
class Loan {
 public:
  Loan(const void* data, bool for_writing);
  ~Loan();
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  bool has_moved() const;
  // Copies these bytes from `data` to where move() has taken them, as far as it kept them.
  void forward(size_t offset, size_t bytes) const;

 private:
  friend void move(void* to, const void* from, size_t bytes);

  std::vector<std::byte*> places_;  // `data`, and then each place to which it has moved.
  size_t kept_ = SIZE_MAX;
  bool for_writing_;
};

// Copies the start of a block that is about to be released. Loans for writing follow it.
void move(void* to, const void* from, size_t bytes);

// While one lives, its pool gives no memory back to the system.
class PoolUse {
 public:
  explicit PoolUse(c10::MempoolId_t id);
  ~PoolUse();
  PoolUse(const PoolUse&) = delete;
  PoolUse& operator=(const PoolUse&) = delete;

  const c10::MempoolId_t id;
};

extern std::atomic<bool> graph_pools_exist;

// From now on the stream's allocations come from this pool, or for null from the device's cache.
void allocate_from(c10::Stream stream, const PoolUse* pool);

std::optional<c10::MempoolId_t> pool_of(const void* data);

// If the block at `data` is freed during a capture, the rest of that capture does not reuse it.
void hold_back(const void* data);

// Those that are in use, and were allocated after `serial`.
std::vector<std::span<const std::byte>> blocks_since(const PoolUse& pool, uint64_t serial);

void empty_cache();

// Limits allocations to this share of the device's capacity.
void set_fraction(c10::DeviceIndex device, double fraction);
double fraction(c10::DeviceIndex device);

size_t free_bytes(c10::DeviceIndex device);

c10::CachingDeviceAllocator::DeviceStats stats(c10::DeviceIndex device);
void reset_peak_stats(c10::DeviceIndex device);
void reset_accumulated_stats(c10::DeviceIndex device);

}  // namespace foothill::runtime::memory
