// The work that streams cannot run yet.
//
// A stream runs its work at once, on the caller's thread, unless it waits for an event that has not
// been recorded. Then its tasks pile up, and whichever thread records the event runs them.
#pragma once

#include <c10/core/Stream.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <functional>
#include <string_view>

#include "runtime/races/detector.h"

namespace foothill::runtime::streams {

struct Replay;

// One try at running a task.
struct Turn {
  // Each comes only when the one before has moved nothing.
  enum Urgency : uint8_t {
    kInPassing,
    kMayBlock,  // Every collective that can start has started, so it is safe to wait for one.
    kOverdue,   // The record that is waited for will not come.
  };

  c10::Stream stream;
  races::Actor actor;
  Urgency urgency = kInPassing;
  Replay* replay = nullptr;
};

// False if it has to wait. It is then tried again.
using Task = std::function<bool(const Turn&)>;

// Streams that are held, capturing or updating a graph. While there is none, a launch just runs.
extern std::atomic<int> diverted_streams;
inline bool any_diverted() {
  return diverted_streams.load(std::memory_order_acquire) != 0;
}

bool is_held(c10::Stream stream);
bool any_held_on(c10::DeviceIndex device);

void append(c10::Stream stream, const races::Actor& actor, Task task);

// A task calls it after doing what another may be waiting for.
void note_progress();

// Runs what can run. Throws the first error of a task, after running the others.
void advance();

// The host's wait. Where a card would hang, this refuses `op`, having run the tasks regardless.
void advance_until(std::string_view op, c10::function_ref<bool()> done);

}  // namespace foothill::runtime::streams
