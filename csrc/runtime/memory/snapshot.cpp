#include "runtime/memory/snapshot.h"

#include <chrono>
#include <map>
#include <mutex>

#include "runtime/device/device.h"
#include "runtime/memory/books.h"

namespace foothill::runtime::memory {
namespace {

struct Listed {
  const Block* block;
  Snapshot::Block seen;
  c10::Stream stream;
  c10::MempoolId_t pool;
};

c10::Stream default_stream_of(c10::DeviceIndex device) {
  return c10::Stream(c10::Stream::DEFAULT, {kNpu, device});
}

// By address. A kernel's scratch would not exist on a card, so it is shown as free.
std::map<const char*, Listed> list_blocks() {
  using State = Snapshot::Block::State;
  std::map<const char*, Listed> blocks;
  const auto list_taken = [&](const Allocation& each, State state) {
    const Snapshot::Block seen{each.data, each.block->size, each.requested, state, each.context};
    blocks.emplace(each.block->data,
                   each.pool != nullptr
                       ? Listed{each.block, seen, each.origin.stream, each.pool->id}
                       : Listed{each.block, seen, default_stream_of(each.device), {}});
  };
  const auto list_free = [&](const BlockPool& cache, c10::Stream stream, c10::MempoolId_t pool) {
    cache.for_each_free([&](const Block* block) {
      const Snapshot::Block seen{block->data, block->size, 0, State::kFree, nullptr};
      blocks.emplace(block->data, Listed{block, seen, stream, pool});
    });
  };
  for (const auto& [data, each] : all().allocations) {
    list_taken(each, each.counted ? State::kAllocated : State::kFree);
  }
  for (const Allocation& each : all().released_on_loan) list_taken(each, State::kOnLoan);
  c10::DeviceIndex index = 0;
  for (const DeviceMemory& device : all().devices) {
    list_free(device.pool, default_stream_of(index++), {});
  }
  all().pools.for_each([&](const GraphPool& pool) {
    for (const auto& [stream, cache] : pool.caches) list_free(cache, stream, pool.id);
  });
  return blocks;
}

}  // namespace

Context History::record(Action action, c10::DeviceIndex device, const void* data, size_t bytes) {
  const bool releases = action == Action::kFree || action == Action::kSegmentFree;
  const bool traced =
      releases ? recording.releases_have_context : recording.allocations_have_context;
  const bool wanted = recording.find_context != nullptr && (traced || action == Action::kAlloc);
  Context context = wanted ? recording.find_context() : nullptr;
  const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  events.push_back(
      {action, current_stream(device), data, bytes, now.count(), traced ? context : nullptr});
  if (events.size() > recording.max_events) events.pop_front();
  return context;
}

void record_history(const Recording& recording) {
  const std::scoped_lock lock(mutex);
  History& history = all().history;
  history.recording = recording;
  while (history.events.size() > recording.max_events) history.events.pop_front();
}

Snapshot snapshot() {
  const std::scoped_lock lock(mutex);
  Snapshot result{{}, {all().history.events.begin(), all().history.events.end()}};
  for (const auto& [data, each] : list_blocks()) {
    if (each.block->previous == nullptr) {
      result.segments.push_back({data, each.stream, each.pool, each.block->small, {}});
    }
    result.segments.back().blocks.push_back(each.seen);
  }
  return result;
}

}  // namespace foothill::runtime::memory
