// The order in which communication runs. Jobs of one lane run one after another, and lanes run side
// by side. A lane has a thread only while it has jobs. The program's threads only wait, so that
// they are free to handle signals.
#pragma once

#include <compare>
#include <functional>

#include "distributed/waiting.h"

namespace foothill::distributed {

struct Lane {
  enum Kind { kCollectives, kSends, kReceives, kBatches };

  const void* group;
  Kind kind;
  int peer = 0;

  auto operator<=>(const Lane&) const = default;
};

// `job` must not throw. If `caller_waits`, this returns once the job has run and been destroyed.
//
// A job submitted from within a job of the same lane runs at once. That is what a future's callback
// does, and it gives the order that the card has, where callbacks run as soon as they are attached.
void submit(const Lane& lane, std::function<void()> job, bool caller_waits);

// Waits until the selected lanes have no jobs, and returns whether that came about within `limit`.
// Called from a job, it does not wait, since it could be waiting for itself.
bool drain(const std::function<bool(const Lane&)>& selected, Timeout limit = kUntilDone);

}  // namespace foothill::distributed
