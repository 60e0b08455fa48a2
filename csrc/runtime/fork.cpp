#include "runtime/fork.h"

#include <dlfcn.h>
#include <pthread.h>

#include <utility>

namespace foothill::runtime {
namespace {

constinit ForkSafeMutex* first_mutex = nullptr;

}  // namespace

ForkSafeMutex::ForkSafeMutex() : next_(std::exchange(first_mutex, this)) {
  if (next_ == nullptr) pthread_atfork(lock_all, unlock_all, unlock_all);
}

void ForkSafeMutex::lock_all() {
  for (ForkSafeMutex* mutex = first_mutex; mutex != nullptr; mutex = mutex->next_) mutex->lock();
}

void ForkSafeMutex::unlock_all() {
  for (ForkSafeMutex* mutex = first_mutex; mutex != nullptr; mutex = mutex->next_) mutex->unlock();
}

void end_openmp_threads_at_fork() {
  // LLVM's and Intel's runtimes look after themselves. OpenMP before 5.0 has no such call.
  if (dlsym(RTLD_DEFAULT, "__kmpc_fork_call") != nullptr) return;
  static auto* const pause =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  constexpr int kKeepSettings = 1;  // omp_pause_soft
  if (pause != nullptr) pthread_atfork([] { pause(kKeepSettings); }, nullptr, nullptr);
}

}  // namespace foothill::runtime
