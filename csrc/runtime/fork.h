// Keeps the device usable in a forked child, which has only the thread that forked.
#pragma once

#include <mutex>

namespace foothill::runtime {

// fork() waits for it, so no child inherits it from a thread that the child does not have. It must
// be a global, and whoever holds one must not take another.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();

 private:
  static void lock_all();
  static void unlock_all();

  ForkSafeMutex* next_;
};

// GNU OpenMP keeps its idle threads, and in a child it would wait for them for ever. So each fork
// ends them first, and the next parallel loop on either side starts new ones.
void end_openmp_threads_at_fork();

}  // namespace foothill::runtime
