// The choice of an instruction set, and of a path.
#include <hwy/targets.h>

#include <latch>

#include "harness.h"
#include "kernels/gemm/microkernel.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(IsaCap);

TEST_P(IsaCap, HoldsForThreadsThatStartTogether) {
  constexpr int64_t kThreads = 4;
  const int64_t lanes = microkernel_info().lanes;
  for (int round = 0; round < 20; ++round) {
    cap_isa(GetParam());
    // Were the choice left to the first call, the threads below would race to make it.
    ASSERT_TRUE(hwy::GetChosenTarget().IsInitialized());
    std::latch start(kThreads);
    test_threads(kThreads).run(kThreads, [&](int64_t) {
      start.arrive_and_wait();
      EXPECT_EQ(microkernel_info().lanes, lanes);
    });
  }
}

char select() {
  return choose_path<char>({{'a', "cannot run", false},
                            {'b', "slow", true, false},
                            {'c', "fast"},
                            {'d', "general", true, false},
                            {'e', "cannot run either", false}});
}

char select_under(const PathOverride& path_override) {
  override_paths(path_override);
  const char path = select();
  override_paths({});
  return path;
}

TEST(Paths, TakesTheFirstPreferredThatCanRun) {
  EXPECT_EQ(select(), 'c');
}

TEST(Paths, ForcesOnlyWhatCanRun) {
  EXPECT_EQ(select_under({.forced = "slow"}), 'b');
  EXPECT_EQ(select_under({.forced = "general"}), 'd');
  EXPECT_EQ(select_under({.forced = "cannot run"}), 'c');
}

TEST(Paths, FallsBackOnTheLastThatCanRun) {
  EXPECT_EQ(select_under({.disabled = "fast"}), 'd');
}

TEST(Paths, TestsVisitEachThatCanRunOnce) {
  std::string visited;
  on_every_path([&] { visited += select(); });
  EXPECT_EQ(visited, "cdb");
}

}  // namespace
}  // namespace foothill::kernels
