// The clock for DistributedDataParallel's statistics. It warns about a device that has none.
#pragma once

#include <optional>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

namespace foothill::distributed {

using c10d::RegistererTimerRegistry;
using c10d::TimerRegistry;

class ReducerTimer final : public c10d::Timer {
 public:
  explicit ReducerTimer(c10::Device /*device*/) {}

  std::optional<int64_t> measureDifference(Event start, Event end) override {
    const auto started = getTimestamp(start);
    const auto ended = getTimestamp(end);
    if (!started || !ended || *ended < *started) return std::nullopt;
    return *ended - *started;
  }
};

}  // namespace foothill::distributed
