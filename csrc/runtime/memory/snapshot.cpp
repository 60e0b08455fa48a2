#include "runtime/memory/snapshot.h"

#include <chrono>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/memory/books.h"

namespace foothill::runtime::memory {
namespace {

struct Listed {
  const CardCache::Block* block;
  Snapshot::Block seen;
};

// By device and address.
std::map<std::pair<c10::DeviceIndex, uintptr_t>, Listed> list_blocks() {
  using State = Snapshot::Block::State;
  std::map<std::pair<c10::DeviceIndex, uintptr_t>, Listed> blocks;
  const auto list = [&](const CardCache::Block& block, Snapshot::Block seen) {
    blocks.emplace(std::pair(block.arena->stream.device_index(), block.address),
                   Listed{&block, std::move(seen)});
  };
  const auto list_taken = [&](const Allocation& each, State state) {
    if (each.on_card == nullptr) return;
    list(*each.on_card, {reinterpret_cast<uintptr_t>(each.data), each.on_card->size,
                         each.requested_on_card, state, each.context});
  };
  for (const auto& [data, each] : all().allocations) list_taken(each, State::kAllocated);
  for (const Allocation& each : all().released_on_loan) list_taken(each, State::kOnLoan);
  for (const DeviceMemory& device : all().devices) {
    device.card.for_each_free([&](const CardCache::Block& block) {
      list(block, {block.address, block.size, 0, State::kFree, nullptr});
    });
  }
  return blocks;
}

}  // namespace

Context History::record(Action action, c10::Stream stream, uintptr_t address, size_t bytes) {
  const bool releases =
      action == Action::kFree || action == Action::kSegmentFree || action == Action::kSegmentUnmap;
  const bool traced =
      releases ? recording.releases_have_context : recording.allocations_have_context;
  const bool wanted = recording.find_context != nullptr && (traced || action == Action::kAlloc);
  Context context = wanted ? recording.find_context() : nullptr;
  const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  events.push_back({action, stream, address, bytes, now.count(), traced ? context : nullptr});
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
  for (const auto& [place, each] : list_blocks()) {
    const CardCache::Block& block = *each.block;
    // Each mapped stretch of an expandable segment is shown as a segment.
    if (block.previous == nullptr || block.previous->state == CardCache::Block::State::kUnmapped) {
      const CardCache::Arena& arena = *block.arena;
      result.segments.push_back(
          {block.address, arena.stream, arena.pool, arena.small, block.page != 0, {}});
    }
    result.segments.back().blocks.push_back(each.seen);
  }
  return result;
}

}  // namespace foothill::runtime::memory
