#include "runtime/device/start.h"

#include <pthread.h>
#include <torch/library.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "chips/rules/process.h"
#include "runtime/report/muting.h"
#include "runtime/rules.h"

namespace foothill::runtime {
namespace {

enum class Start : uint8_t {
  kNotYet,
  kHere,
  kBeforeBareFork,  // The real package does not notice this one.
  kBeforeMultiprocessingFork,
};

constinit std::atomic<Start> start_state = Start::kNotYet;

void change_start(Start from, Start to) {
  start_state.compare_exchange_strong(from, to);
}

[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, nullptr, [] { change_start(Start::kHere, Start::kBeforeBareFork); });

}  // namespace

void start_device(std::string_view caller) {
  const Start start = start_state.load(std::memory_order_relaxed);
  if (start == Start::kHere) return;
  if (start != Start::kNotYet) {
    apply_rule(caller, start == Start::kBeforeBareFork ? chips::rules::kDeviceAfterBareFork
                                                       : chips::rules::kDeviceAfterFork);
    // One finding says it all, but a compiler's own calls may have given none.
    if (Muting::current() != nullptr) return;
  }
  start_state = Start::kHere;
}

void forget_fork() {
  if (start_state != Start::kNotYet) start_state = Start::kHere;
}

// For foothill/npu/_start.py.
TORCH_LIBRARY(foothill_runtime, m) {
  m.def("start_device", [](const std::string& caller) {
    start_device(caller);
    return start_state == Start::kHere;
  });
  m.def("is_started",
        [] { return start_state == Start::kHere || start_state == Start::kBeforeBareFork; });
  m.def("is_in_bad_fork", [] { return start_state == Start::kBeforeMultiprocessingFork; });
  m.def("note_multiprocessing_fork",
        [] { change_start(Start::kBeforeBareFork, Start::kBeforeMultiprocessingFork); });
  m.def("forget_fork", [] { forget_fork(); });
}

}  // namespace foothill::runtime
