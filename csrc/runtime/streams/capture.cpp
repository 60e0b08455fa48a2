#include "runtime/streams/capture.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/errors.h"
#include "runtime/fork.h"

namespace foothill::runtime::streams {
namespace {

ForkSafeMutex recordings_mutex;

auto& recordings() {
  static auto* const all = new std::unordered_map<c10::Stream, std::shared_ptr<Recording>>;
  return *all;
}

template <class Test>
bool any_capture(const Test& test) {
  if (!any_diverted()) return false;
  const std::scoped_lock lock(recordings_mutex);
  return std::ranges::any_of(recordings(), [&](const auto& each) {
    const auto* capture = dynamic_cast<const Capture*>(each.second.get());
    return capture != nullptr && test(each.first, *capture);
  });
}

}  // namespace

bool Mark::reach(c10::Stream stream) {
  clock = races::clock_of(stream);
  time = std::chrono::steady_clock::now();
  reached = true;
  note_progress();
  return true;
}

bool Mark::admits(c10::Stream waiter) const {
  if (!reached) return false;
  races::stream_waits(waiter, clock);
  return true;
}

bool Node::run(const Turn& replay) const {
  const races::Actor both{actor.op, {replay.actor.site.user, actor.site.user}, replay.actor.replay};
  return task({replay.stream, both, replay.urgency, replay.replay});
}

std::shared_ptr<const Nodes> TaskGroup::nodes() const {
  const std::scoped_lock lock(mutex_);
  return nodes_;
}

void TaskGroup::replace(Nodes nodes) {
  std::shared_ptr<const Nodes> other = std::make_shared<Nodes>(std::move(nodes));
  const std::scoped_lock lock(mutex_);
  nodes_.swap(other);
}

Capture::Capture(c10::Stream stream, c10::MempoolId_t pool, CaptureMode mode)
    : origin_(stream), mode_(mode), pool_(std::make_shared<memory::PoolUse>(std::move(pool))) {}

std::shared_ptr<Capture> Capture::begin(c10::Stream stream, c10::MempoolId_t pool,
                                        CaptureMode mode) {
  std::shared_ptr<Capture> capture(new Capture(stream, std::move(pool), mode));
  capture->admit(stream);
  return capture;
}

void Capture::admit(c10::Stream stream) {
  if (recording_of(stream) != nullptr) {
    fail("NPUGraph", kPtaAcl, "a stream cannot join a capture while it is part of another");
  }
  branches_.push_back({stream});
  progress_.push_back({Counts(branches_.size())});
  set_recording(stream, shared_from_this());
  memory::allocate_from(stream, pool_.get());
}

size_t Capture::branch_of(c10::Stream stream) const {
  return std::ranges::find(branches_, stream, &Branch::stream) - branches_.begin();
}

bool Capture::forbids_blocking_copies() const {
  return mode_ == CaptureMode::kGlobal ||
         (mode_ == CaptureMode::kThreadLocal && thread_ == std::this_thread::get_id());
}

void Capture::add_work(c10::Stream stream, Node node) {
  const std::scoped_lock lock(mutex_);
  const size_t branch = branch_of(stream);
  Progress& progress = progress_.at(branch);
  ++progress.follows[branch];
  (progress.open_group ? *progress.open_group : branches_[branch].nodes).push_back(std::move(node));
}

size_t Capture::add_record(c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  const size_t branch = branch_of(stream);
  const size_t mark = marks_.size();
  marks_.push_back(progress_.at(branch).follows);
  branches_[branch].nodes.push_back({{"Event.record", {}}, [mark](const Turn& turn) {
                                       return turn.replay->marks[mark].reach(turn.stream);
                                     }});
  return mark;
}

void Capture::add_wait(c10::Stream stream, size_t mark) {
  const std::scoped_lock lock(mutex_);
  const size_t branch = branch_of(stream);
  if (branch == branches_.size()) admit(stream);
  Counts& follows = progress_[branch].follows;
  follows.resize(branches_.size());
  for (size_t i = 0; i < marks_[mark].size(); ++i)
    follows[i] = std::max(follows[i], marks_[mark][i]);
  branches_[branch].nodes.push_back({{"Event.wait", {}}, [mark](const Turn& turn) {
                                       return turn.replay->marks[mark].admits(turn.stream);
                                     }});
}

void Capture::begin_group(c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  std::optional<Nodes>& open = progress_.at(branch_of(stream)).open_group;
  if (open) fail("graph_task_group_begin", kPtaAcl, "the stream's last task group has not ended");
  open.emplace();
}

std::shared_ptr<TaskGroup> Capture::end_group(c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  const size_t branch = branch_of(stream);
  std::optional<Nodes> nodes = std::exchange(progress_.at(branch).open_group, std::nullopt);
  if (!nodes) fail("graph_task_group_end", kPtaAcl, "the stream has begun no task group");
  const auto group = std::make_shared<TaskGroup>();
  group->replace(std::move(*nodes));
  // Only kernels belong in a group, so nothing in one is waited for.
  branches_[branch].nodes.push_back({{"task group", {}}, [group](Turn turn) {
                                       turn.urgency = Turn::kOverdue;
                                       const auto latest = group->nodes();
                                       for (const Node& node : *latest) node.run(turn);
                                       return true;
                                     }});
  return group;
}

bool Capture::is_joined() {
  const std::scoped_lock lock(mutex_);
  progress_[0].follows.resize(branches_.size());
  for (size_t i = 1; i < branches_.size(); ++i) {
    if (progress_[0].follows[i] < progress_[i].follows[i]) return false;
  }
  return true;
}

Captured Capture::end() {
  for (size_t i = 0; i < branches_.size(); ++i) {
    const c10::Stream stream = branches_[i].stream;
    if (progress_[i].open_group) end_group(stream);
    if (i != 0) add_wait(origin_, add_record(stream));
    set_recording(stream, nullptr);
    memory::allocate_from(stream, nullptr);
  }
  return {pool_, std::move(branches_), marks_.size(), std::move(memory_), memory::last_serial()};
}

std::shared_ptr<Recording> recording_of(c10::Stream stream) {
  if (!any_diverted()) return nullptr;
  const std::scoped_lock lock(recordings_mutex);
  const auto found = recordings().find(stream);
  return found == recordings().end() ? nullptr : found->second;
}

std::shared_ptr<Capture> capture_of(c10::Stream stream) {
  return std::dynamic_pointer_cast<Capture>(recording_of(stream));
}

void set_recording(c10::Stream stream, std::shared_ptr<Recording> recording) {
  const std::scoped_lock lock(recordings_mutex);
  std::shared_ptr<Recording>& slot = recordings()[stream];
  slot.swap(recording);
  diverted_streams += int{slot != nullptr} - int{recording != nullptr};
  if (slot == nullptr) recordings().erase(stream);
}

bool any_capturing_on(c10::DeviceIndex device) {
  return any_capture(
      [&](c10::Stream stream, const Capture&) { return stream.device_index() == device; });
}

bool capture_forbids_blocking_copies() {
  return any_capture([](c10::Stream, const Capture& it) { return it.forbids_blocking_copies(); });
}

}  // namespace foothill::runtime::streams
