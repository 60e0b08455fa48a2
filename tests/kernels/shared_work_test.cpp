#include "kernels/common/shared_work.h"

#include <gtest/gtest.h>

#include <mutex>
#include <set>
#include <utility>

#include "harness.h"

namespace foothill::kernels {
namespace {

using Pieces = std::multiset<std::pair<int64_t, int64_t>>;

TEST(SharedWork, PiecesCoverTheItemsOnceWhoeverTakesThem) {
  for (const int64_t items : {0, 1, 5, 64, 1001}) {
    for (const int64_t parts : {1, 2, 7}) {
      for (const int64_t grain : {1, 6}) {
        Pieces alone;
        SharedWork(items, parts, grain).take(parts - 1, [&](int64_t begin, int64_t end) {
          alone.emplace(begin, end);
        });
        int64_t covered = 0;
        for (const auto& [begin, end] : alone) {
          EXPECT_EQ(begin, std::exchange(covered, end));
          EXPECT_LT(begin, end);
        }
        EXPECT_EQ(covered, items);

        Pieces together;
        std::mutex mutex;
        SharedWork work(items, parts, grain);
        test_threads(parts).run(parts, [&](int64_t part) {
          work.take(part, [&](int64_t begin, int64_t end) {
            const std::scoped_lock lock(mutex);
            together.emplace(begin, end);
          });
        });
        EXPECT_EQ(together, alone);
      }
    }
  }
}

TEST(SharedWork, EachItemGoesToOneWorker) {
  for (const int64_t items : {0, 2, 1001}) {
    std::atomic<int64_t> workers = 0;
    std::vector<int> visits(items);
    share_among_workers(
        test_threads(3), items, 3, [&] { return workers++; },
        [&](int64_t /*worker*/, int64_t item) { ++visits[item]; });
    EXPECT_EQ(std::ranges::count(visits, 1), items);
    EXPECT_EQ(workers, std::clamp<int64_t>(items, 1, 3));
  }
}

}  // namespace
}  // namespace foothill::kernels
