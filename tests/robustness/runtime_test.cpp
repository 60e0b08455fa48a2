// The runtime under many threads at once. scripts/sanitize runs this under ThreadSanitizer.
#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "runtime/backend.h"
#include "runtime/device/device.h"
#include "runtime/device/generator.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/host_memory.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/prepack.h"
#include "runtime/memory/storage.h"
#include "runtime/report/journal.h"

namespace foothill::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int kThreads = 8;
constexpr int kRounds = 300;

template <class Body>
void on_threads(const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int id = 0; id < kThreads; ++id) {
    threads.emplace_back([&body, id] {
      for (int round = 0; round < kRounds; ++round) body(id, round);
    });
  }
}

c10::DeviceIndex device_of(int id) {
  return static_cast<c10::DeviceIndex>(id % 2);
}

int64_t allocated(c10::DeviceIndex device) {
  return memory::stats(device).allocated_bytes[0].current;
}

at::TensorBase new_weight(int64_t bytes) {
  auto weight = at::detail::make_tensor_base<c10::TensorImpl>(
      make_storage(device_allocator(0)->allocate(bytes), bytes),
      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), caffe2::TypeMeta::Make<int8_t>());
  weight.unsafeGetTensorImpl()->set_sizes_contiguous({bytes});
  return weight;
}

class Runtime : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    setenv("FOOTHILL_DEVICES", "2", 1);
    setenv("TORCH_NPU_WARNING_DISABLE", "1", 1);
    register_backend();
  }
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override {
    journal::keep_in("");
    fs::remove_all(folder);
    EXPECT_EQ(allocated(0) + allocated(1), 0);
  }

  const fs::path folder = fs::temp_directory_path() / c10::str("foothill-runtime-", getpid());
};

TEST_F(Runtime, BlocksBelongToOneThreadAtATime) {
  journal::keep_in(folder);
  on_threads([](int id, int round) {
    const size_t bytes = round % 50 == 0 ? 3'000'000 : 1 + (id * 7919 + round * 613) % 9000;
    const ScratchScope scope(device_of(id));
    c10::DataPtr blocks[] = {device_allocator(device_of(id))->allocate(bytes),
                             pinned_allocator()->allocate(bytes),
                             c10::GetCPUAllocator()->allocate(bytes)};
    for (c10::DataPtr& block : blocks) std::memset(block.mutable_get(), id, bytes);
    EXPECT_TRUE(is_pinned(blocks[1].get()));
    EXPECT_TRUE(claim_for_device(blocks[2], device_of(id)));
    EXPECT_EQ(memory::owner(blocks[2].get()), device_of(id));
    EXPECT_GE(allocated(device_of(id)), 2 * bytes);
    if (round % 64 == id) {
      memory::empty_cache();
      memory::reset_peak_stats(device_of(id));
      memory::set_fraction(device_of(id), 1);
      EXPECT_THROW(memory::allocate(0, size_t{1} << 50), c10::OutOfMemoryError);
    }
    for (const c10::DataPtr& block : blocks) {
      EXPECT_EQ(static_cast<const char*>(block.get())[0], id);
      EXPECT_EQ(static_cast<const char*>(block.get())[bytes - 1], id);
    }
  });
}

TEST_F(Runtime, ReadersSharePrepackedWeightsWhileOthersDropThem) {
  const at::TensorBase weight = new_weight(64);
  on_threads([&](int id, int round) {
    // More keys than a storage keeps.
    const int key = round % 2 == 0 ? round : id * kRounds + round;
    EXPECT_EQ(*prepacked(weight, {key}, sizeof(key), [&] { return key; }), key);
    if (round % 140 == 139) drop_prepacked(*NpuStorage::of(weight));
    if (round % 64 == id) drop_all_prepacked();
  });
  drop_prepacked(*NpuStorage::of(weight));
  EXPECT_EQ(prepack_stats().bytes, 0);
}

TEST_F(Runtime, TheJournalCountsEveryFinding) {
  journal::keep_in(folder);
  on_threads([](int id, int round) {
    journal::count({FindingKind::kHostSync, "item", std::to_string(round), ""},
                   {.user = {"program.py", id % 3}, .library = {}});
    warn_once(c10::str("warning ", round));
  });
  int64_t total = 0;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".numbers") continue;
    std::vector<int64_t> counts(64);
    std::ifstream(entry.path()).read(reinterpret_cast<char*>(counts.data()), 64 * sizeof(int64_t));
    total += std::accumulate(counts.begin(), counts.end(), int64_t{0});
  }
  EXPECT_EQ(total, kThreads * kRounds);
}

TEST_F(Runtime, EachThreadHasItsOwnDeviceAndStream) {
  on_threads([](int id, int /*round*/) {
    const c10::impl::VirtualGuardImpl backend(kNpu);
    const c10::Stream stream = backend.getNewStream({kNpu, device_of(id)});
    const c10::StreamGuard guard(stream);
    c10::Event event(kNpu);
    event.record(stream);
    EXPECT_TRUE(event.query());
    EXPECT_EQ(current_device(), device_of(id));
    EXPECT_EQ(backend.getStream(stream.device()), stream);

    EXPECT_FALSE(saturates() || gelu_is_exact());
    set_overflow_flag(id);
    EXPECT_TRUE(take_overflow_flag(id));
  });
}

TEST_F(Runtime, AGeneratorIsSharedWithKernelsThatLockOnlyItsCpuHalf) {
  on_threads([](int id, int round) {
    at::Generator generator = default_generator(0);
    if (id % 2 == 0) {
      generator.set_current_seed(round);
      EXPECT_LT(generator.clone().current_seed(), kRounds);
    } else {
      auto* cpu = cpu_generator_of(generator).get<at::CPUGeneratorImpl>();
      const std::scoped_lock lock(cpu->mutex_);
      cpu->set_engine(at::mt19937(round));
      EXPECT_EQ(cpu->random(), at::mt19937(round)());
    }
  });
}

// The sanitizers' own locks are not safe across such a fork.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
TEST_F(Runtime, AChildInheritsNoLockFromAnotherThread) {
  journal::keep_in(folder);
  const at::TensorBase weight = new_weight(64);
  const std::function<void()> uses[] = {
      [] { device_allocator(0)->allocate(100); }, [] { pinned_allocator()->allocate(100); },
      [] { warn_once("a warning"); }, [&] { prepacked(weight, {}, 1, [] { return 0; }); },
      [] { at::Generator(default_generator(0)).set_current_seed(1); }};
  std::vector<std::jthread> threads;
  for (const auto& use : uses) {
    use();
    threads.emplace_back([&use](const std::stop_token& token) {
      while (!token.stop_requested()) use();
    });
  }
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      for (const auto& use : uses) use();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}
#endif

TEST_F(Runtime, TheHostsMemoryIsTheLeastOfItsLimits) {
  const auto put = [&](const std::string& path, const char* text) {
    fs::create_directories((folder / path).parent_path());
    std::ofstream(folder / path) << text;
  };
  const size_t machine = host_memory(folder);
  EXPECT_GE(machine, host_memory());

  put("proc/self/cgroup", "0::/jobs/one\n");
  put("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  EXPECT_EQ(host_memory(folder), machine);
  put("sys/fs/cgroup/jobs/memory.max", "5000\n");
  EXPECT_EQ(host_memory(folder), 5000);

  put("proc/self/cgroup", "5:cpu:/\n4:memory:/outside/the/container\n0::/\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(host_memory(folder), 7000);
}

// Planted faults, which prove that a clean run means something.
#ifdef __SANITIZE_ADDRESS__
TEST_F(Runtime, TheSanitizerSeesAnOverrunIntoTheNextBlock) {
  const c10::DataPtr blocks[] = {device_allocator(0)->allocate(512),
                                 device_allocator(0)->allocate(512)};
  EXPECT_DEATH(static_cast<char*>(blocks[0].get())[512] = 1, "heap-buffer-overflow");
}

TEST_F(Runtime, TheSanitizerSeesAnOverflow) {
  EXPECT_DEATH(allocated(static_cast<c10::DeviceIndex>(INT32_MAX + getpid())), "integer overflow");
}
#endif

#ifdef __SANITIZE_THREAD__
TEST_F(Runtime, TheSanitizerSeesARaceOnABlock) {
  const c10::DataPtr block = device_allocator(0)->allocate(4);
  const auto race = [&] {
    on_threads([&](int id, int /*round*/) { *static_cast<int*>(block.get()) = id; });
  };
  EXPECT_DEATH(race(), "data race");
}
#endif

}  // namespace
}  // namespace foothill::runtime
