#include "distributed/process_group.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "dispatch/dry/values.h"
#include "distributed/gloo_wire.h"
#include "distributed/groups.h"
#include "distributed/reducer_timer.h"
#include "runtime/fork.h"

namespace foothill::distributed {
namespace {

using Group = ProcessGroupHccl;

runtime::ForkSafeMutex groups_mutex;

// The groups that are open, oldest first, after adding `added`.
std::vector<c10::intrusive_ptr<Group>> open_groups(const c10::intrusive_ptr<Group>& added = {}) {
  static auto* const known = new std::vector<c10::weak_intrusive_ptr<Group>>;
  std::vector<c10::intrusive_ptr<Group>> groups;
  {
    const std::scoped_lock lock(groups_mutex);
    if (added) known->emplace_back(added);
    std::erase_if(*known, [](const auto& group) { return group.expired(); });
    for (const auto& weak : *known) groups.push_back(weak.lock());
  }
  std::erase_if(groups, [](const auto& group) { return !group || !group->is_open(); });
  return groups;
}

std::string choose_name(const ProcessGroupHccl::Options& options) {
  const auto given = options.hccl_config.find("group_name");
  const auto* text =
      given == options.hccl_config.end() ? nullptr : std::get_if<std::string>(&given->second);
  std::string name = text != nullptr ? *text : "hccl_group_" + options.group_name;
  const auto groups = open_groups();
  while (std::ranges::count(groups, name, [](const auto& group) { return group->comm_name(); })) {
    name += '_';
  }
  return name;
}

bool any_lane(const Lane& /*lane*/) {
  return true;
}

void close_busy_groups(const std::string& why) {
  for (const auto& group : open_groups()) group->close_if_busy(why);
}

void finish_everywhere(const std::function<bool(const Lane&)>& lanes, Timeout limit) {
  try {
    drain(lanes, limit);
  } catch (...) {
    close_busy_groups(kInterrupted);
    throw;
  }
}

}  // namespace

c10::intrusive_ptr<ProcessGroupHccl> ProcessGroupHccl::create(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, const Options& options,
    Connect connect) {
  std::vector<uint64_t> global_ranks = options.global_ranks_in_group;
  if (rank < 0 || rank >= size || (!global_ranks.empty() && std::ssize(global_ranks) != size)) {
    runtime::fail("ProcessGroupHCCL", runtime::kDistValue,
                  c10::str("rank ", rank, " and ", global_ranks.size(),
                           " global ranks do not fit a group of size ", size));
  }
  if (global_ranks.empty()) {
    global_ranks.resize(size);
    std::iota(global_ranks.begin(), global_ranks.end(), 0);
  }
  std::unique_ptr<Wire> wire;
  if (!dispatch::dry::is_alone()) {
    wire = std::make_unique<GlooWire>(connect(store, rank, size, bounded(options.timeout)));
  }
  auto group = c10::make_intrusive<Group>(
      std::make_shared<Communicator>(std::move(wire), rank, std::move(global_ranks)), options,
      choose_name(options));
  group->connect_ = connect;
  group->store_ = store;
  open_groups(group);
  return group;
}

c10::intrusive_ptr<c10d::Backend> ProcessGroupHccl::split(
    const c10::intrusive_ptr<c10d::Store>& /*store*/, const std::vector<int>& ranks,
    const c10::intrusive_ptr<Backend::Options>& given) {
  const int split = splits_++;
  const auto own = std::ranges::find(ranks, rank_);
  if (own == ranks.end()) return nullptr;
  const auto* of_hccl = dynamic_cast<const Options*>(given.get());
  Options options = of_hccl != nullptr ? *of_hccl : Options();
  options.timeout = given->timeout;
  options.group_name = given->group_name;
  options.global_ranks_in_group.clear();
  for (const int rank : ranks) {
    options.global_ranks_in_group.push_back(link().global_ranks().at(rank));
  }
  // The store on offer is prefixed with the new name, on which ranks differ if they have joined
  // different numbers of groups. But all of them take part in every split.
  const std::string prefix = c10::str("split", split, "from", ranks.front());
  return create(c10::make_intrusive<c10d::PrefixStore>(prefix, store_),
                static_cast<int>(own - ranks.begin()), static_cast<int>(ranks.size()), options,
                connect_);
}

c10::intrusive_ptr<c10d::Backend> find_group(std::string_view op, std::string_view name) {
  for (const auto& group : open_groups()) {
    if (group->comm_name() == name) return group;
  }
  runtime::fail(op, runtime::kDistParam,
                c10::str("hcom '", name, "' names no group; get_hccl_comm_name() gives the name"));
}

void synchronize() {
  finish_everywhere(any_lane, kUntilDone);
  for (const auto& group : open_groups()) group->outcomes().raise_unseen();
}

void interrupt_futures() {
  for (const auto& group : open_groups()) {
    if (group->outcomes().pending_futures > 0) group->close_if_busy(kInterrupted);
  }
}

void finish_at_exit() {
  constexpr std::chrono::seconds kGrace(3);
  finish_everywhere([](const Lane& busy) { return busy.kind <= Lane::kSends; }, kGrace);
  close_busy_groups("the process ended");
  drain(any_lane, kGrace);
}

C10_REGISTER_TYPED_CLASS(TimerRegistry, c10::DeviceType::PrivateUse1, ReducerTimer)

}  // namespace foothill::distributed
