#include "distributed/lanes.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace foothill::distributed {
namespace {

struct Job {
  std::function<void()> run;
  std::shared_ptr<bool> finished;
};

struct Lanes {
  std::mutex mutex;
  std::condition_variable job_finished;
  std::condition_variable lane_opened;
  std::map<Lane, std::deque<Job>> busy;
  std::deque<Lane> without_thread;
  size_t idle_threads = 0;
};

Lanes& all_lanes() {
  static Lanes* lanes = [] {
    // A forked child has none of the threads, so it must not wait for their jobs.
    pthread_atfork(nullptr, nullptr, [] { lanes = new Lanes; });
    return new Lanes;
  }();
  return *lanes;
}

thread_local const Lane* this_thread_lane = nullptr;

// Runs one lane after another. It lingers, because starting a thread costs as much as a message.
void serve(Lanes& lanes) {
  constexpr std::chrono::seconds kLinger(1);
  std::unique_lock lock(lanes.mutex);
  while (lanes.lane_opened.wait_for(lock, kLinger, [&] { return !lanes.without_thread.empty(); })) {
    --lanes.idle_threads;
    const auto entry = lanes.busy.find(lanes.without_thread.front());
    lanes.without_thread.pop_front();
    this_thread_lane = &entry->first;
    for (std::deque<Job>& jobs = entry->second; !jobs.empty(); jobs.pop_front()) {
      Job& job = jobs.front();
      lock.unlock();
      // This also destroys the function, which may need Python's interpreter lock.
      std::exchange(job.run, nullptr)();
      lock.lock();
      *job.finished = true;
      lanes.job_finished.notify_all();
    }
    this_thread_lane = nullptr;
    lanes.busy.erase(entry);
    ++lanes.idle_threads;
  }
  --lanes.idle_threads;
}

}  // namespace

void submit(const Lane& lane, std::function<void()> job, bool caller_waits) {
  if (this_thread_lane != nullptr && *this_thread_lane == lane) return job();
  Lanes& lanes = all_lanes();
  const auto finished = std::make_shared<bool>(false);
  {
    const std::scoped_lock lock(lanes.mutex);
    if (!lanes.busy.contains(lane)) {
      if (lanes.idle_threads == lanes.without_thread.size()) {
        std::thread(serve, std::ref(lanes)).detach();
        ++lanes.idle_threads;
      }
      lanes.without_thread.push_back(lane);
    }
    lanes.busy[lane].push_back({std::move(job), finished});
  }
  lanes.lane_opened.notify_one();
  if (!caller_waits) return;
  wait_interruptibly(lanes.job_finished, lanes.mutex, kUntilDone, [&] { return *finished; });
}

bool drain(const std::function<bool(const Lane&)>& selected, Timeout limit) {
  Lanes& lanes = all_lanes();
  return wait_interruptibly(
      lanes.job_finished, lanes.mutex, this_thread_lane != nullptr ? Timeout(0) : limit, [&] {
        return std::ranges::none_of(lanes.busy,
                                    [&](const auto& busy) { return selected(busy.first); });
      });
}

}  // namespace foothill::distributed
