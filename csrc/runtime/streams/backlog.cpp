#include "runtime/streams/backlog.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "chips/rules/graphs.h"
#include "runtime/fork.h"
#include "runtime/rules.h"

namespace foothill::runtime::streams {
namespace {

struct Backlog {
  struct Entry {
    races::Actor actor;
    Task task;
  };

  c10::Stream stream;
  std::deque<Entry> entries = {};
  bool running = false;  // A thread has taken the first entry's task.
};

// Tasks run and end outside the lock: they take other locks, and Python's.
ForkSafeMutex backlogs_mutex;
std::atomic<uint64_t> progress = 0;

std::deque<Backlog>& backlogs() {
  static auto* const all = new std::deque<Backlog>;
  return *all;
}

auto find_backlog(c10::Stream stream) {
  return std::ranges::find(backlogs(), stream, &Backlog::stream);
}

template <class Test>
bool any_backlog(const Test& test) {
  if (!any_diverted()) return false;
  const std::scoped_lock lock(backlogs_mutex);
  return std::ranges::any_of(backlogs(), test);
}

// False if there was no task to try, or it has to wait.
bool run_first(c10::Stream stream, Turn::Urgency urgency, std::exception_ptr& error) {
  Backlog::Entry entry{};
  std::unique_lock lock(backlogs_mutex);
  auto backlog = find_backlog(stream);
  if (backlog == backlogs().end() || std::exchange(backlog->running, true)) return false;
  std::swap(entry, backlog->entries.front());
  lock.unlock();
  bool finished = true;
  try {
    finished = entry.task({stream, entry.actor, urgency});
  } catch (...) {
    if (!error) error = std::current_exception();
  }
  lock.lock();
  backlog = find_backlog(stream);
  backlog->running = false;
  if (!finished) {
    std::swap(entry, backlog->entries.front());
    return false;
  }
  backlog->entries.pop_front();
  note_progress();
  if (backlog->entries.empty()) {
    backlogs().erase(backlog);
    --diverted_streams;
  }
  return true;
}

void advance_up_to(Turn::Urgency most) {
  std::exception_ptr error;
  for (int urgency = Turn::kInPassing; urgency <= most && any_diverted();) {
    const uint64_t before = progress;
    c10::SmallVector<c10::Stream, 4> held;
    {
      const std::scoped_lock lock(backlogs_mutex);
      for (const Backlog& backlog : backlogs()) held.push_back(backlog.stream);
    }
    for (const c10::Stream stream : held) {
      while (run_first(stream, static_cast<Turn::Urgency>(urgency), error) &&
             urgency == Turn::kInPassing) {
      }
      if (urgency != Turn::kInPassing && progress != before) break;
    }
    urgency = progress != before ? Turn::kInPassing : urgency + 1;
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace

std::atomic<int> diverted_streams = 0;

bool is_held(c10::Stream stream) {
  return any_backlog([&](const Backlog& backlog) { return backlog.stream == stream; });
}

bool any_held_on(c10::DeviceIndex device) {
  return any_backlog([&](const Backlog& each) { return each.stream.device_index() == device; });
}

void append(c10::Stream stream, const races::Actor& actor, Task task) {
  const std::scoped_lock lock(backlogs_mutex);
  auto backlog = find_backlog(stream);
  if (backlog == backlogs().end()) {
    backlog = backlogs().insert(backlog, Backlog{stream});
    ++diverted_streams;
  }
  backlog->entries.push_back({actor, std::move(task)});
}

void note_progress() {
  ++progress;
}

void advance() {
  advance_up_to(Turn::kMayBlock);
}

void advance_until(std::string_view op, c10::function_ref<bool()> done) {
  // Another thread may yet record the event.
  constexpr std::chrono::seconds kPatience(2);
  using Time = std::chrono::steady_clock;
  Time::time_point last_moved = Time::now();
  for (uint64_t seen = progress; !done() && Time::now() - last_moved < kPatience;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (std::exchange(seen, progress) != progress ||
        any_backlog([](const Backlog& backlog) { return backlog.running; })) {
      last_moved = Time::now();
    }
  }
  if (done()) return;
  advance_up_to(Turn::kOverdue);
  apply_rule(op, chips::rules::kWaitNeverRecorded);
}

}  // namespace foothill::runtime::streams
