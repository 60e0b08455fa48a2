#include "runtime/memory/pinned.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <map>
#include <mutex>

#include "runtime/device/device.h"
#include "runtime/fork.h"
#include "runtime/memory/extents.h"
#include "runtime/races/detector.h"

namespace foothill::runtime {
namespace {

// DataLoader forks its workers while its pinning thread runs.
ForkSafeMutex mutex;

class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    static auto* const allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    if (data != nullptr) {
      const std::scoped_lock lock(mutex);
      ranges_.emplace(static_cast<const char*>(data), bytes);
      stats_.allocations.increase(1);
      stats_.allocated_bytes.increase(bytes);
    }
    return {data, data, release, c10::DeviceType::CPU};
  }

  std::span<const std::byte> extent_of(const char* address) {
    const std::scoped_lock lock(mutex);
    const auto range = ranges_.lower_bound(address);
    if (range == ranges_.end() || address >= range->first + range->second) return {};
    return std::as_bytes(std::span(range->first, range->second));
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool record_event(void* data, void* /*context*/, c10::Stream /*stream*/) override {
    return is_pinned(data);
  }
  void empty_cache() override {}  // Nothing is cached.

  at::HostStats get_stats() override {
    const std::scoped_lock lock(mutex);
    at::HostStats stats = stats_;
    stats.active_requests = stats.allocations;
    stats.active_bytes = stats.allocated_bytes;
    return stats;
  }
  void reset_accumulated_stats() override {
    const std::scoped_lock lock(mutex);
    stats_.allocations.reset_accumulated();
    stats_.allocated_bytes.reset_accumulated();
  }
  void reset_peak_stats() override {
    const std::scoped_lock lock(mutex);
    stats_.allocations.reset_peak();
    stats_.allocated_bytes.reset_peak();
  }

 private:
  static void release(void* data) {
    // The card's allocator keeps the block until its copies are done, so freeing it is no race.
    races::forget(reinterpret_cast<uintptr_t>(data));
    PinnedAllocator& self = instance();
    {
      const std::scoped_lock lock(mutex);
      self.stats_.allocations.decrease(1);
      self.stats_.allocated_bytes.decrease(
          self.ranges_.extract(static_cast<const char*>(data)).mapped());
    }
    c10::free_cpu(data);
  }

  std::map<const char*, size_t, std::greater<>> ranges_;  // Highest start first.
  at::HostStats stats_;
};

}  // namespace

c10::Allocator* pinned_allocator() {
  return &PinnedAllocator::instance();
}

std::span<const std::byte> pinned_extent_of(const void* data) {
  return PinnedAllocator::instance().extent_of(static_cast<const char*>(data));
}

const void* pinned_block_of(const void* data) {
  return pinned_extent_of(data).data();
}

void register_pinned_allocator() {
  at::setHostAllocator(kNpu, &PinnedAllocator::instance());
}

}  // namespace foothill::runtime
