#include "distributed/waiting.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

namespace foothill::distributed {
namespace {

WaitLoop wait_loop = [](c10::function_ref<bool()> wait_briefly) {
  while (!wait_briefly()) {
  }
};

thread_local bool this_thread_waits = false;

}  // namespace

void set_wait_loop(WaitLoop loop) {
  wait_loop = loop;
}

bool wait_interruptibly(std::condition_variable& changed, std::mutex& mutex, Timeout limit,
                        c10::function_ref<bool()> ready) {
  using Clock = std::chrono::steady_clock;
  constexpr Timeout kBriefly(50);
  if (const std::scoped_lock lock(mutex); ready()) return true;
  if (limit <= Timeout(0)) return false;

  const auto restore = c10::make_scope_exit(
      [outer = std::exchange(this_thread_waits, true)] { this_thread_waits = outer; });
  const auto deadline = Clock::now() + limit;
  bool is_ready = false;
  wait_loop([&] {
    std::unique_lock lock(mutex);
    is_ready = changed.wait_until(lock, std::min(deadline, Clock::now() + kBriefly), ready);
    return is_ready || Clock::now() >= deadline;
  });
  return is_ready;
}

bool inside_a_wait() {
  return this_thread_waits;
}

}  // namespace foothill::distributed
