// The caller's thread pool. Kernels own no threads: the operators lend them PyTorch's.
#pragma once

#include <algorithm>
#include <cstdint>

namespace foothill::kernels {

class Threads {
 public:
  using Task = void (*)(const void* context, int64_t part);
  // Runs task(context, 0) to task(context, parts - 1) and returns when all have finished.
  using Runner = void (*)(int64_t parts, Task task, const void* context);

  Threads() = default;  // Everything runs on the calling thread.
  Threads(int64_t count, Runner runner) : count_(count), runner_(runner) {}

  int64_t count() const { return count_; }

  // How many threads `items` can keep busy when each should get at least `grain` of them.
  int64_t parts(int64_t items, int64_t grain) const {
    return std::clamp<int64_t>(items / std::max<int64_t>(grain, 1), 1, count_);
  }

  // Calls body(part) for each part, concurrently.
  template <class Body>
  void run(int64_t parts, const Body& body) const {
    if (parts <= 1 || count_ == 1) {
      for (int64_t part = 0; part < parts; ++part) body(part);
      return;
    }
    runner_(
        parts,
        [](const void* context, int64_t part) { (*static_cast<const Body*>(context))(part); },
        &body);
  }

  // Calls body(begin, end) on even shares of [0, items). The shares depend on the thread count
  // alone, never on timing, so results repeat bit for bit.
  template <class Body>
  void split(int64_t items, int64_t grain, const Body& body) const {
    if (items <= 0) return;
    const int64_t shares = parts(items, grain);
    run(shares, [&](int64_t part) { body(items * part / shares, items * (part + 1) / shares); });
  }

 private:
  int64_t count_ = 1;
  Runner runner_ = nullptr;
};

}  // namespace foothill::kernels
