// Finds accesses to the same bytes that nothing orders, however the card would have timed them.
//
// Each stream has a vector clock: how far it knows every stream to have got. A launch ticks its own
// entry, a wait takes the greater of two clocks, and a synchronisation raises the host's. What the
// host knows, all later launches know. Threads signal each other in ways that cannot be seen here,
// so they share one host clock.
//
// All of this is thread-safe, and may report a finding, so the caller must hold no lock.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/Stream.h>
#include <c10/util/SmallVector.h>

#include <atomic>
#include <optional>
#include <span>

#include "runtime/memory/memory.h"
#include "runtime/races/region.h"
#include "runtime/report/site.h"

namespace foothill::runtime::races {

extern std::atomic<bool> is_on;
inline bool detecting() {
  return is_on.load(std::memory_order_relaxed);
}
void set_detecting(bool on);

using Clock = c10::SmallVector<uint64_t, 4>;

Clock clock_of(c10::Stream stream);
void stream_waits(c10::Stream stream, const Clock& clock);
void host_waits(const Clock& clock);
void host_waits(c10::Stream stream);
void host_waits_for_device(c10::DeviceIndex device);

struct Actor {
  const char* op;  // A lasting_name().
  Site site;       // In a replay: where it was replayed, through where it was captured.
  uint32_t replay = 0;
};

// One tensor of a launch, in device or pinned memory.
struct Use {
  uintptr_t key;           // See memory::key_of.
  const void* allocation;  // Null unless the tensor's storage owns its device memory.
  Region region;
  bool reads;
  bool writes;
  bool pinned;
};

// None for an empty tensor, or for memory that is neither the device's nor pinned.
std::optional<Use> use_of(const at::TensorBase& tensor, bool reads, bool writes);

void note_launch(c10::Stream stream, const Actor& actor, std::span<Use> uses);
void note_host_access(const char* op, const Use& use);

// record_stream and erase_stream.
void set_marked(const void* allocation, c10::Stream stream, bool marked);

// `origin` has the serial of the latest allocation. A block of a graph's pool has none.
void note_release(const void* allocation, const std::optional<memory::Origin>& origin);
void forget(uintptr_t key);

// A replay has used this memory as its own, since a later capture was given the same pool.
void note_overwritten(const void* allocation, const Actor& replay);

// How many accesses are remembered. For tests.
size_t remembered();

}  // namespace foothill::runtime::races
