#include "distributed/lanes.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace foothill::distributed {
namespace {

using Job = std::function<void()>;

struct BusyLanes {
  std::mutex mutex;
  std::condition_variable one_drained;
  std::map<Lane, std::deque<Job>> waiting;
};

BusyLanes& busy_lanes() {
  static BusyLanes* lanes = [] {
    // A forked child has none of the threads, so it must not wait for their jobs.
    pthread_atfork(nullptr, nullptr, [] { lanes = new BusyLanes; });
    return new BusyLanes;
  }();
  return *lanes;
}

thread_local const Lane* this_thread_lane = nullptr;

// Also destroys the job, which may need Python's interpreter lock: hold no mutex.
void run(const Lane& lane, Job& job) {
  const Lane* outer = std::exchange(this_thread_lane, &lane);
  std::exchange(job, nullptr)();
  this_thread_lane = outer;
}

// The lane's next job. If there is none, the lane is free again.
Job take_next(const Lane& lane) {
  BusyLanes& lanes = busy_lanes();
  const std::scoped_lock lock(lanes.mutex);
  std::deque<Job>& jobs = lanes.waiting.at(lane);
  if (jobs.empty()) {
    lanes.waiting.erase(lane);
    lanes.one_drained.notify_all();
    return nullptr;
  }
  Job job = std::move(jobs.front());
  jobs.pop_front();
  return job;
}

}  // namespace

void submit(const Lane& lane, Job job, bool caller_waits) {
  if (this_thread_lane != nullptr && *this_thread_lane == lane) return job();
  {
    BusyLanes& lanes = busy_lanes();
    const std::scoped_lock lock(lanes.mutex);
    const auto [entry, was_free] = lanes.waiting.try_emplace(lane);
    if (!was_free) return entry->second.push_back(std::move(job));
  }
  if (caller_waits) {
    run(lane, job);
    job = take_next(lane);
    if (!job) return;
  }
  std::thread([lane, job = std::move(job)]() mutable {
    for (; job; job = take_next(lane)) run(lane, job);
  }).detach();
}

bool drain(const std::function<bool(const Lane&)>& selected, std::chrono::milliseconds limit) {
  BusyLanes& lanes = busy_lanes();
  const auto drained = [&] {
    return std::ranges::none_of(lanes.waiting,
                                [&](const auto& busy) { return selected(busy.first); });
  };
  std::unique_lock lock(lanes.mutex);
  return this_thread_lane != nullptr ? drained() : lanes.one_drained.wait_for(lock, limit, drained);
}

}  // namespace foothill::distributed
