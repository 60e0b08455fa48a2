#include "runtime/streams/graph.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iomanip>

#include "chips/environment.h"
#include "chips/rules/graphs.h"
#include "chips/settings.h"
#include "chips/text.h"
#include "runtime/device/device.h"
#include "runtime/device/start.h"
#include "runtime/errors.h"
#include "runtime/rules.h"

namespace foothill::runtime::streams {
namespace {

// Each branch of a graph keeps one of the card's streams.
constexpr size_t kStreamsOfACard = 2048;
std::array<std::atomic<size_t>, chips::kMaxDevices> streams_in_graphs{};

std::atomic<size_t>& streams_of_card(const Captured& graph) {
  return streams_in_graphs.at(graph.branches.front().stream.device_index());
}

c10::Stream stream_in_use() {
  start_device("NPUGraph");
  return current_stream(resolve_device(c10::DeviceIndex{-1}));
}

void check_may_capture(c10::Stream stream) {
  constexpr std::string_view kOp = "NPUGraph.capture_begin";
  if (stream.id() == 0) {
    fail(kOp, kNoCode,
         "NPU graphs must be captured on a non-default stream. A replay may use any stream.");
  }
  if (recording_of(stream) != nullptr) apply_rule(kOp, chips::rules::kGraphInCapture);
  apply_rule(kOp, chips::rules::kChipCannotCapture);
  if (chips::trim(chips::variable("TASK_QUEUE_ENABLE")) == "2") {
    apply_rule(kOp, chips::rules::kCaptureWithFullTaskQueue);
  }
  if (chips::folded(chips::variable("PYTORCH_NPU_ALLOC_CONF"))
          .find("PINMEMORYEXPANDABLESEGMENTS:TRUE") != std::string::npos) {
    apply_rule(kOp, chips::rules::kCaptureWithExpandablePinnedMemory);
  }
  if (streams_in_graphs.at(stream.device_index()) >= kStreamsOfACard) {
    apply_rule(kOp, chips::rules::kTooManyGraphs);
  }
}

// Later captures in the pool got memory that this graph had freed, but still writes.
void note_overwritten_results(const Captured& graph, const races::Actor& replay) {
  if (!races::detecting()) return;
  for (const auto block : memory::blocks_since(*graph.pool, graph.last_serial)) {
    if (graph.memory.writes(block.data(), block.size()))
      races::note_overwritten(block.data(), replay);
  }
}

// Goes through one branch of a replay, as far as it can at each turn.
struct BranchRunner {
  std::shared_ptr<Replay> replay;
  size_t branch;
  size_t next = 0;

  bool operator()(Turn turn) {
    const Nodes& nodes = replay->graph->branches[branch].nodes;
    turn.replay = replay.get();
    try {
      for (; next < nodes.size() && !replay->failed; ++next) {
        if (!nodes[next].run(turn)) return false;
        if (std::exchange(turn.urgency, Turn::kInPassing) != Turn::kInPassing) note_progress();
      }
    } catch (...) {
      replay->failed = true;  // Or the other branches would wait for ever.
      throw;
    }
    if (branch == 0) note_overwritten_results(*replay->graph, turn.actor);
    return true;
  }
};

class TaskUpdate final : public Recording {
 public:
  explicit TaskUpdate(std::shared_ptr<TaskGroup> group) : group_(std::move(group)) {}

  void add_work(c10::Stream /*stream*/, Node node) override {
    const std::scoped_lock lock(mutex_);
    nodes_.push_back(std::move(node));
  }

  void apply() {
    const std::string before = names_of(*group_->nodes());
    if (before != names_of(nodes_)) {
      fail("graph_task_update_end", kPtaAcl,
           c10::str("an update must call the operators that its group captured, [", before,
                    "], but got [", names_of(nodes_), "]"));
    }
    group_->replace(std::move(nodes_));
  }

 private:
  static std::string names_of(const Nodes& nodes) {
    std::string names;
    for (const Node& node : nodes) names.append(names.empty() ? "" : ", ").append(node.actor.op);
    return names;
  }

  std::shared_ptr<TaskGroup> group_;
  Nodes nodes_;
};

std::shared_ptr<Capture> required_capture(std::string_view op, c10::Stream stream) {
  std::shared_ptr<Capture> capture = capture_of(stream);
  if (!capture) fail(op, kPtaAcl, c10::str("the stream must be capturing, but got ", stream));
  return capture;
}

}  // namespace

void Graph::capture_begin(c10::MempoolId_t pool, CaptureMode mode) {
  if (capture_ || captured_) {
    fail("NPUGraph.capture_begin", kNoCode,
         "This NPUGraph instance already owns a captured graph. Reset it, or make another.");
  }
  const c10::Stream stream = stream_in_use();
  check_may_capture(stream);
  static std::atomic<c10::CaptureId_t> last_pool = 0;
  if (pool == c10::MempoolId_t(0, 0)) pool = {++last_pool, 0};
  capture_ = Capture::begin(stream, pool, mode);
}

void Graph::capture_end() {
  constexpr std::string_view kOp = "NPUGraph.capture_end";
  if (!capture_) fail(kOp, kNoCode, "no capture has begun");
  if (stream_in_use() != capture_->origin()) {
    fail(kOp, kNoCode, "Capture must end on the same stream it began on.");
  }
  const bool joined = capture_->is_joined();
  auto graph = std::make_shared<const Captured>(std::exchange(capture_, nullptr)->end());
  if (!joined) apply_rule(kOp, chips::rules::kStreamNotJoined);
  streams_of_card(*graph) += graph->branches.size();
  captured_ = std::move(graph);
}

const Captured& Graph::captured(std::string_view caller) const {
  if (captured_) return *captured_;
  fail("NPUGraph", kNoCode,
       c10::str("Called ", caller, " without a preceding successful capture."));
}

void Graph::replay() const {
  const std::vector<Branch>& branches = captured("NPUGraph::replay").branches;
  start_device("NPUGraph.replay");
  const c10::Stream stream = current_stream(branches.front().stream.device_index());
  if (recording_of(stream) != nullptr) apply_rule("NPUGraph.replay", chips::rules::kGraphInCapture);
  static std::atomic<uint32_t> replays = 0;
  const races::Actor actor{"replay", current_site(), ++replays};
  const auto state = std::make_shared<Replay>(captured_);
  append(stream, actor, BranchRunner{state, 0});
  for (size_t i = 1; i < branches.size(); ++i) {
    const c10::Stream captured_on = branches[i].stream;
    append(make_stream(captured_on.device_index(), StreamKind::kBranch, captured_on.id()), actor,
           BranchRunner{state, i});
  }
  advance();
}

void Graph::reset() {
  if (capture_) std::exchange(capture_, nullptr)->end();
  if (captured_) streams_of_card(*captured_) -= captured_->branches.size();
  captured_ = nullptr;
}

c10::MempoolId_t Graph::pool() const {
  return captured("NPUGraph::pool()").pool->id;
}

bool Graph::writes(const at::Tensor& tensor) const {
  const c10::Storage& storage = tensor.storage();
  return captured("NPUGraph::writes").memory.writes(storage.data(), storage.nbytes());
}

void Graph::debug_dump(const std::string& path) const {
  if (!captured_) {
    TORCH_WARN("NPUGraph.debug_dump: there is no graph to write, since none has been captured");
    return;
  }
  std::ofstream file(path);
  const char* separator = "";
  file << "[";
  for (size_t branch = 0; branch < captured_->branches.size(); ++branch) {
    for (const Node& node : captured_->branches[branch].nodes) {
      file << std::exchange(separator, ",") << "\n  {\"name\": " << std::quoted(node.actor.op)
           << ", \"tid\": " << branch << "}";
    }
  }
  file << "\n]\n";
  file.close();
  if (!file) {
    fail("NPUGraph.debug_dump", kPtaParam, "cannot write '" + path + "': " + std::strerror(errno));
  }
}

c10::MempoolId_t new_pool_handle() {
  static std::atomic<c10::CaptureId_t> last = 0;
  return {0, ++last};
}

CaptureMode parse_capture_mode(std::string_view name) {
  if (name == "global") return CaptureMode::kGlobal;
  if (name == "thread_local") return CaptureMode::kThreadLocal;
  if (name == "relaxed") return CaptureMode::kRelaxed;
  fail("NPUGraph.capture_begin", kNoCode,
       c10::str("Unknown capture error mode. It must be global, thread_local or relaxed, but got '",
                name, "'"));
}

void begin_task_group(c10::Stream stream) {
  required_capture("graph_task_group_begin", stream)->begin_group(stream);
}

std::shared_ptr<TaskGroup> end_task_group(c10::Stream stream) {
  return required_capture("graph_task_group_end", stream)->end_group(stream);
}

void begin_task_update(c10::Stream stream, std::shared_ptr<TaskGroup> group) {
  if (recording_of(stream) != nullptr) {
    fail("graph_task_update_begin", kPtaAcl,
         c10::str("the stream must be neither capturing nor updating, but got ", stream));
  }
  set_recording(stream, std::make_shared<TaskUpdate>(std::move(group)));
}

void end_task_update(c10::Stream stream) {
  const auto update = std::dynamic_pointer_cast<TaskUpdate>(recording_of(stream));
  if (!update) fail("graph_task_update_end", kPtaAcl, "the stream has begun no update");
  set_recording(stream, nullptr);
  update->apply();
}

}  // namespace foothill::runtime::streams
