// Who holds a device's memory, and for what: the journal's record of the peak and the way to it.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "runtime/report/site.h"
#include "runtime/report/timeline.h"

namespace foothill::runtime {

struct Holder {
  Site site;
  Use use = Use::kOther;
};

// Tells from this thread's stack what it is allocating for, and takes no lock. Null unless a Python
// program keeps a journal.
extern std::atomic<Use (*)()> use_finder;

// As with current_site(), the caller must hold no lock.
Holder current_holder();

struct MemoryState {
  int device;
  size_t allocated;
  size_t reserved;
  size_t limit;
  int64_t retries;  // How often a full card has made the allocator empty its cache.
};

// The file <name>.<device>.memory, which foothill/report/memory_record.py reads.
struct MemoryRecord {
  static constexpr size_t kLines = 1024;  // The first stands for no line, and for all beyond.

  // One line's bytes for one use. Copying all shares at each new peak would be slow, so a share
  // notes its value at the peak when it first changes afterwards.
  struct Share {
    int64_t now;
    int64_t at_peak;
    int64_t peak_tick;  // Unless it is the record's, `now` is the value at the peak.
  };
  struct Failure {
    int64_t requested;
    int64_t host_bytes;  // 0 if it was the card that was full.
    int64_t allocated;
    int64_t reserved;
    int64_t line;
  };

  int64_t peak;
  int64_t peak_tick;
  int64_t limit;
  int64_t retries;
  int64_t is_dry;
  int64_t largest_failed;
  Failure last_failure;
  Timeline timeline;
  std::array<std::array<Share, kUses>, kLines> shares;
};

// Keeps a record. Not thread-safe.
class MemoryUse {
 public:
  using Clock = std::chrono::steady_clock;

  // `line_of` numbers the sites.
  MemoryUse(MemoryRecord& record, Clock::time_point start,
            std::function<size_t(const Site&)> line_of);

  void add(const MemoryState& state, const void* data, size_t bytes, const Holder& holder);
  void remove(const MemoryState& state, const void* data);
  void update(const MemoryState& state);
  void fail(const MemoryState& state, size_t requested, size_t host_bytes, const Site& site);

  // Holds for the block's past too. Addresses that start no block are ignored.
  void relabel(const void* data, Use use);

  MemoryRecord& record;

 private:
  struct Held {
    int64_t bytes;
    int64_t tick;
    size_t line;
    Use use;
  };

  MemoryRecord::Share& share_of(const Held& held);
  void advance(const MemoryState& state, Use use, int64_t change);

  Clock::time_point start_;
  std::function<size_t(const Site&)> line_of_;
  ska::flat_hash_map<const void*, Held> blocks_;
  int64_t tick_ = 0;
};

}  // namespace foothill::runtime
