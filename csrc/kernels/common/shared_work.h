// Work stealing, for threads that run at different speeds, as on a shared machine or on unlike
// cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/common/buffer.h"
#include "kernels/common/cache.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// Each part starts on an even share of [0, items), which its cache may still hold from an earlier
// call, and then helps with the others'. The pieces depend on the arguments alone, but who takes
// one depends on timing. So results repeat bit for bit only if no sum runs from piece to piece.
class SharedWork {
 public:
  // A piece is a multiple of `grain`, unless it ends a share.
  SharedWork(int64_t items, int64_t parts, int64_t grain = 1)
      : items_(items),
        piece_(round_up(divide_up(items, parts * kPiecesInShare), grain)),
        shares_(parts > 1 ? parts : 0) {
    for (int64_t i = 0; i < std::ssize(shares_); ++i) {
      shares_[i].next.store(items * i / parts, std::memory_order_relaxed);
      shares_[i].end = items * (i + 1) / parts;
    }
  }

  // Calls body(begin, end) on pieces until none is left.
  template <class Body>
  void take(int64_t part, const Body& body) {
    if (items_ == 0) return;
    if (shares_.empty()) return body(int64_t{0}, items_);
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(part + i) % shares_.size()];
      for (int64_t begin = claim(share); begin < share.end; begin = claim(share)) {
        body(begin, std::min(begin + piece_, share.end));
      }
    }
  }

 private:
  static constexpr int64_t kPiecesInShare = 16;

  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  int64_t claim(Share& share) const {
    return share.next.fetch_add(piece_, std::memory_order_relaxed);
  }

  int64_t items_;
  int64_t piece_;
  std::vector<Share> shares_;
};

// As threads.split(), but a thread may get several pieces, none of which needs setting up.
template <class Body>
void share_work(const Threads& threads, int64_t items, int64_t grain, const Body& body) {
  const int64_t parts = threads.parts(items, grain);
  SharedWork work(items, parts, std::max<int64_t>(grain, 1));
  threads.run(parts, [&](int64_t part) { work.take(part, body); });
}

// Calls body(worker, item) for each item, on at most `parts` threads. Each has its own worker, from
// make_worker(), to hold scratch memory or a packed operand from one item to the next.
template <class MakeWorker, class Body>
void share_among_workers(const Threads& threads, int64_t items, int64_t parts,
                         const MakeWorker& make_worker, const Body& body) {
  parts = std::clamp<int64_t>(items, 1, parts);
  SharedWork work(items, parts);
  threads.run(parts, [&](int64_t part) {
    auto worker = make_worker();
    work.take(part, [&](int64_t item, int64_t end) {
      for (; item < end; ++item) body(worker, item);
    });
  });
}

}  // namespace foothill::kernels
