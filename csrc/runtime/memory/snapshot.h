// A picture of device memory, and the history that led to it. Thread-safe.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace foothill::runtime::memory {

// Where the program was. Only the function that makes one can read it.
using Context = std::shared_ptr<const void>;

enum class Action {
  kAlloc,
  kFree,
  kSegmentAlloc,
  kSegmentFree,
  kSegmentMap,
  kSegmentUnmap,
  kOutOfMemory
};

struct Event {
  Action action;
  c10::Stream stream;
  uintptr_t address;  // In the card's books, as a segment's is.
  size_t bytes;
  int64_t microseconds;
  Context context;
};

struct Recording {
  size_t max_events = 0;  // The latest are kept.
  // It runs under the allocator's lock, so it must take no other.
  Context (*find_context)() = nullptr;
  // Blocks in use have a context in any case.
  bool allocations_have_context = false;
  bool releases_have_context = false;

  bool is_on() const { return max_events != 0 || find_context != nullptr; }
};

// Forgets the events that the new recording has no room for.
void record_history(const Recording& recording);

struct Snapshot {
  struct Block {
    enum class State { kAllocated, kOnLoan, kFree };

    uintptr_t address;  // Its tensor's pointer, while it has one.
    size_t size;
    size_t requested;
    State state;
    Context context;
  };
  struct Segment {
    uintptr_t address;
    c10::Stream stream;
    c10::MempoolId_t pool;
    bool small;
    bool expandable;
    std::vector<Block> blocks;
  };

  std::vector<Segment> segments;
  std::vector<Event> events;
};

Snapshot snapshot();

}  // namespace foothill::runtime::memory
