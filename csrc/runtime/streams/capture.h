// Streams whose work goes into a graph, and what they put there.
#pragma once

#include <c10/core/Stream.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/memory/memory.h"
#include "runtime/streams/backlog.h"
#include "runtime/streams/frozen.h"

namespace foothill::runtime::streams {

// The point at which an event was recorded.
struct Mark {
  bool reach(c10::Stream stream);
  bool admits(c10::Stream waiter) const;

  std::atomic<bool> reached = false;
  races::Clock clock;
  std::chrono::steady_clock::time_point time;
};

struct Node {
  races::Actor actor;
  Task task;

  // `replay` is the turn of the branch that has this node.
  bool run(const Turn& replay) const;
};
using Nodes = std::vector<Node>;

// What one stream captured. The first branch replays on the current stream.
struct Branch {
  c10::Stream stream;
  Nodes nodes = {};
};

// Where a stream's tasks go while they are not to run.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void add_work(c10::Stream stream, Node node) = 0;

  FrozenTensor freeze(const at::Tensor& tensor, bool written) {
    const std::scoped_lock lock(mutex_);
    return memory_.freeze(tensor, written);
  }

 protected:
  std::mutex mutex_;
  FrozenMemory memory_;
};

// Calls of a graph that can be replaced after its capture.
class TaskGroup {
 public:
  std::shared_ptr<const Nodes> nodes() const;
  void replace(Nodes nodes);

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Nodes> nodes_ = std::make_shared<Nodes>();
};

// Whose blocking copies are refused during a capture: any thread's, this thread's, or nobody's.
enum class CaptureMode : uint8_t { kGlobal, kThreadLocal, kRelaxed };

// The outcome of a capture.
struct Captured {
  std::shared_ptr<const memory::PoolUse> pool;
  std::vector<Branch> branches;
  size_t marks = 0;
  FrozenMemory memory = {};
  uint64_t last_serial = 0;  // Of memory's allocations, when the capture ended.
};

class Capture final : public Recording, public std::enable_shared_from_this<Capture> {
 public:
  static std::shared_ptr<Capture> begin(c10::Stream stream, c10::MempoolId_t pool,
                                        CaptureMode mode);

  c10::Stream origin() const { return origin_; }
  bool forbids_blocking_copies() const;

  void add_work(c10::Stream stream, Node node) override;

  // Gives the mark's number. A stream that waits for it joins the capture.
  size_t add_record(c10::Stream stream);
  void add_wait(c10::Stream stream, size_t mark);

  void begin_group(c10::Stream stream);
  std::shared_ptr<TaskGroup> end_group(c10::Stream stream);

  // Whether the first stream has waited for all the work of the others.
  bool is_joined();

  // Gives every stream back. A replay is over only when all of its branches are.
  Captured end();

 private:
  // As a clock: how many tasks of each branch come before.
  using Counts = std::vector<size_t>;

  struct Progress {
    Counts follows;
    std::optional<Nodes> open_group = {};
  };

  Capture(c10::Stream stream, c10::MempoolId_t pool, CaptureMode mode);
  size_t branch_of(c10::Stream stream) const;
  void admit(c10::Stream stream);

  c10::Stream origin_;
  CaptureMode mode_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::shared_ptr<const memory::PoolUse> pool_;
  std::vector<Branch> branches_;
  std::vector<Progress> progress_;  // For each branch.
  std::vector<Counts> marks_;
};

// Each gives null for a stream that has none.
std::shared_ptr<Recording> recording_of(c10::Stream stream);
std::shared_ptr<Capture> capture_of(c10::Stream stream);

// Null ends the stream's recording.
void set_recording(c10::Stream stream, std::shared_ptr<Recording> recording);

inline bool is_capturing(c10::Stream stream) {
  return capture_of(stream) != nullptr;
}
bool any_capturing_on(c10::DeviceIndex device);
bool capture_forbids_blocking_copies();

// The state of one replay, which its branches share.
struct Replay {
  explicit Replay(std::shared_ptr<const Captured> graph)
      : graph(std::move(graph)), marks(this->graph->marks) {}

  std::shared_ptr<const Captured> graph;
  std::vector<Mark> marks;
  std::atomic<bool> failed = false;
};

}  // namespace foothill::runtime::streams
