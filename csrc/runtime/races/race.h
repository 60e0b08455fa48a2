// What the detector finds, and how it is told to the user.
#pragma once

#include <c10/core/Stream.h>

#include <optional>

#include "runtime/races/detector.h"

namespace foothill::runtime::races {

struct Race {
  enum Cause : uint8_t {
    kUnordered,
    kReusedBlock,
    kSharedPool,
    kFreedSinceCapture,
    kChangedSinceCapture,
  };

  struct Side {
    Actor actor;
    std::optional<c10::Stream> stream = {};  // None is the host.
    bool writes = false;
  };

  Cause cause;
  Side later;
  Side earlier;

  void report() const;
};

// For a replayed call that uses what has gone or changed. The other line is that of its capture.
void report_stale(Race::Cause cause, const Actor& replayed);

}  // namespace foothill::runtime::races
