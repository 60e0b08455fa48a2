// Waiting for other ranks in a way that a signal can end.
#pragma once

#include <c10/util/FunctionRef.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace foothill::distributed {

using Timeout = std::chrono::milliseconds;

// Gloo and the stores hand their timeouts to poll(), as milliseconds in an int.
inline constexpr Timeout kLongestTimeout = std::chrono::days(24);

// For waits that the timeouts of the work itself bring to an end.
inline constexpr Timeout kUntilDone = std::chrono::years(100);

// Zero is PyTorch's word for no limit, and timedelta.max arrives as a negative number.
constexpr Timeout bounded(Timeout timeout) {
  return timeout > Timeout(0) && timeout < kLongestTimeout ? timeout : kLongestTimeout;
}

// Calls `wait_briefly` until it returns true. Python's runs signal handlers in between, and throws
// what they raise.
using WaitLoop = void (*)(c10::function_ref<bool()> wait_briefly);
void set_wait_loop(WaitLoop loop);

// Returns whether `ready`, which runs under `mutex`, came to hold within `limit`.
bool wait_interruptibly(std::condition_variable& changed, std::mutex& mutex, Timeout limit,
                        c10::function_ref<bool()> ready);

// True inside a signal handler that has interrupted a wait of this thread.
bool inside_a_wait();

}  // namespace foothill::distributed
