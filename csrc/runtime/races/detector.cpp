#include "runtime/races/detector.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/fork.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/storage.h"
#include "runtime/races/history.h"
#include "runtime/races/host_watch.h"
#include "runtime/races/race.h"

namespace foothill::runtime::races {
namespace {

uint64_t entry(const Clock& clock, size_t lane) {
  return lane < clock.size() ? clock[lane] : 0;
}

void join(Clock& clock, const Clock& other) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

// A stream, and its place in every clock.
struct Lane {
  explicit Lane(c10::Stream stream) : stream(stream) {}

  c10::Stream stream;
  Clock clock;
};

struct Shadow {
  c10::SmallVector<History, 1> histories;
  c10::SmallVector<size_t, 2> marked;  // The lanes of record_stream.
};

// A block went back to its stream while another stream may still be using it. Which later request
// would get it is chance, so any request of its size class counts.
struct Hazard {
  memory::Origin freed;
  size_t lane;
  Access access;
};

using Races = std::vector<Race>;

struct Detector {
  std::vector<Lane> lanes;
  Clock host;
  ska::flat_hash_map<uintptr_t, std::unique_ptr<Shadow>> shadows;
  c10::SmallVector<std::unique_ptr<Shadow>, 16> spare;  // Still in the cache, unlike malloc's.
  std::vector<Hazard> hazards;
  ska::flat_hash_map<const void*, Actor> overwritten;
  ska::flat_hash_set<uintptr_t> busy_pinned;  // Blocks with a copy that may be pending.

  size_t lane_of(c10::Stream stream) {
    const size_t lane = std::ranges::find(lanes, stream, &Lane::stream) - lanes.begin();
    if (lane == lanes.size()) lanes.emplace_back(stream).clock.resize(lane + 1);
    return lane;
  }

  // How far `lane` has got, as `clock` or the host knows.
  uint64_t known(const Clock& clock, size_t lane) const {
    return std::max(entry(clock, lane), entry(host, lane));
  }

  Shadow& shadow_of(uintptr_t key) {
    std::unique_ptr<Shadow>& shadow = shadows[key];
    if (shadow) return *shadow;
    if (spare.empty()) return *(shadow = std::make_unique<Shadow>());
    return *(shadow = spare.pop_back_val());
  }

  Race::Side side_of(size_t lane, const Access& access) const {
    return {access.actor, lanes[lane].stream, access.writes};
  }

  void find_unordered(const Shadow& shadow, const Clock& clock, const Race::Side& side,
                      const Region& region, Races& found) const {
    for (const History& history : shadow.histories) {
      const uint64_t ordered = known(clock, history.lane);
      if (const Access* earlier = history.find_conflict(region, side.writes, ordered)) {
        found.push_back({Race::kUnordered, side, side_of(history.lane, *earlier)});
      }
    }
  }

  void find_reuse(const memory::Origin& origin, const Clock& clock, const Race::Side& side,
                  Races& found) {
    std::erase_if(hazards, [&](const Hazard& hazard) {
      if (hazard.freed.stream != origin.stream || hazard.freed.small != origin.small ||
          hazard.freed.serial >= origin.serial) {
        return false;
      }
      if (hazard.access.tick <= known(clock, hazard.lane)) return side.stream == origin.stream;
      found.push_back({Race::kReusedBlock, side, side_of(hazard.lane, hazard.access)});
      return true;
    });
  }

  void find_overwritten(const Use& use, const Race::Side& side, Races& found) {
    const auto replay = overwritten.find(use.allocation);
    if (replay == overwritten.end()) return;
    if (use.reads) found.push_back({Race::kSharedPool, side, {replay->second}});
    overwritten.erase(replay);
  }

  void remember(Shadow& shadow, size_t lane, Access access) const {
    auto history = std::ranges::find(shadow.histories, lane, &History::lane);
    if (history == shadow.histories.end()) history = &shadow.histories.emplace_back(lane);
    history->add(std::move(access), entry(host, lane));
  }

  void add_hazards(const Shadow& shadow, const memory::Origin& freed) {
    const size_t home = lane_of(freed.stream);
    for (const History& history : shadow.histories) {
      if (history.lane == home) continue;
      const Access& last = history.newest();
      const auto follows = [&](size_t lane) {
        return last.tick <= known(lanes[lane].clock, history.lane);
      };
      if (follows(home) || std::ranges::any_of(shadow.marked, follows)) continue;
      std::erase_if(hazards, [&](const Hazard& old) {
        return old.freed.stream == freed.stream && old.freed.small == freed.small &&
               old.lane == history.lane && old.access.actor.site == last.actor.site;
      });
      hazards.push_back({freed, history.lane, last});
    }
  }

  void host_learns(const Clock& clock) {
    join(host, clock);
    const auto is_over = [&](size_t lane, const Access& last) {
      return last.tick <= entry(host, lane);
    };
    std::erase_if(hazards, [&](const Hazard& each) { return is_over(each.lane, each.access); });
    for (auto key = busy_pinned.begin(); key != busy_pinned.end();) {
      const bool idle = std::ranges::all_of(shadows.at(*key)->histories, [&](const History& each) {
        return is_over(each.lane, each.newest());
      });
      key = idle ? busy_pinned.erase(key) : std::next(key);
    }
  }
};

ForkSafeMutex detector_mutex;
std::atomic<bool> has_hazards = false;

Detector* the_detector() {
  static auto* const detector = new Detector;
  return detector;
}

// Runs `body` on the detector under its lock, and then reports what it has found.
template <class Body>
void with_detector(const Body& body) {
  Detector* const detector = the_detector();
  Races found;
  {
    const std::scoped_lock lock(detector_mutex);
    body(*detector, found);
    has_hazards.store(!detector->hazards.empty(), std::memory_order_relaxed);
    if (detector->busy_pinned.empty() == is_watching_host())
      watch_host_operators(!is_watching_host());
  }
  for (const Race& race : found) race.report();
}

}  // namespace

std::atomic<bool> is_on = false;

// The clocks go on, since events still hold readings of them.
void set_detecting(bool on) {
  is_on = on;
  with_detector([](Detector& it, Races&) {
    it.shadows.clear();
    it.hazards.clear();
    it.overwritten.clear();
    it.busy_pinned.clear();
  });
}

Clock clock_of(c10::Stream stream) {
  Clock clock;
  if (!detecting()) return clock;
  with_detector([&](Detector& it, Races&) { clock = it.lanes[it.lane_of(stream)].clock; });
  return clock;
}

void stream_waits(c10::Stream stream, const Clock& clock) {
  if (!detecting()) return;
  with_detector([&](Detector& it, Races&) { join(it.lanes[it.lane_of(stream)].clock, clock); });
}

void host_waits(const Clock& clock) {
  if (detecting()) with_detector([&](Detector& it, Races&) { it.host_learns(clock); });
}

void host_waits(c10::Stream stream) {
  if (!detecting()) return;
  with_detector([&](Detector& it, Races&) { it.host_learns(it.lanes[it.lane_of(stream)].clock); });
}

void host_waits_for_device(c10::DeviceIndex device) {
  if (!detecting()) return;
  with_detector([&](Detector& it, Races&) {
    Clock all;
    for (const Lane& lane : it.lanes) {
      if (lane.stream.device_index() == device) join(all, lane.clock);
    }
    it.host_learns(all);
  });
}

std::optional<Use> use_of(const at::TensorBase& tensor, bool reads, bool writes) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.is_wrapped_number() || impl.is_python_dispatch() || !impl.has_storage() ||
      impl.is_nested() || impl.numel() == 0) {
    return std::nullopt;
  }
  const c10::DataPtr& data = pointer_of(impl.unsafe_storage());
  const auto start = reinterpret_cast<uintptr_t>(data.get());
  const bool pinned = impl.is_cpu();
  const bool owned = !pinned && is_allocation(data);
  uintptr_t key = start;
  if (pinned) {
    key = reinterpret_cast<uintptr_t>(pinned_block_of(data.get()));
  } else if (!owned || memory::graph_pools_exist) {
    key = memory::key_of(data.get());
  }
  if (key == 0) return std::nullopt;
  const auto item = static_cast<int64_t>(impl.itemsize());
  const uintptr_t first = start + impl.storage_offset() * item;
  return Use{key,
             owned ? data.get() : nullptr,
             impl.is_non_overlapping_and_dense()
                 ? Region::dense(first, impl.numel() * item)
                 : Region::strided(first, impl.sizes(), impl.strides(), item, item),
             reads,
             writes,
             pinned};
}

void note_launch(c10::Stream stream, const Actor& actor, std::span<Use> uses) {
  c10::SmallVector<memory::Origin, 2> written;
  for (const Use& use : uses) {
    if (!use.writes || !has_hazards.load(std::memory_order_relaxed)) continue;
    if (const auto origin = memory::origin(use.allocation)) written.push_back(*origin);
  }
  with_detector([&](Detector& it, Races& found) {
    const size_t lane = it.lane_of(stream);
    Clock& clock = it.lanes[lane].clock;
    const uint64_t tick = ++clock[lane];
    for (const memory::Origin& origin : written) {
      it.find_reuse(origin, clock, {actor, stream, true}, found);
    }
    for (Use& use : uses) {
      Shadow& shadow = it.shadow_of(use.key);
      if (it.lanes.size() > 1)
        it.find_unordered(shadow, clock, {actor, stream, use.writes}, use.region, found);
      if (!it.overwritten.empty()) it.find_overwritten(use, {actor, stream, use.writes}, found);
      it.remember(shadow, lane, {std::move(use.region), use.writes, tick, actor});
      if (use.pinned) it.busy_pinned.insert(use.key);
    }
  });
}

// The host's access is over when its call returns, so nothing later can race with it.
void note_host_access(const char* op, const Use& use) {
  if (!detecting()) return;
  const Actor actor{op, current_site()};
  with_detector([&](const Detector& it, Races& found) {
    if (it.busy_pinned.count(use.key) == 0) return;
    it.find_unordered(*it.shadows.at(use.key), {}, {actor, {}, use.writes}, use.region, found);
  });
}

void set_marked(const void* allocation, c10::Stream stream, bool marked) {
  if (!detecting()) return;
  with_detector([&](Detector& it, Races&) {
    auto& lanes = it.shadow_of(reinterpret_cast<uintptr_t>(allocation)).marked;
    const size_t lane = it.lane_of(stream);
    lanes.erase(std::remove(lanes.begin(), lanes.end(), lane), lanes.end());
    if (marked) lanes.push_back(lane);
  });
}

void note_release(const void* allocation, const std::optional<memory::Origin>& origin) {
  with_detector([&](Detector& it, Races&) {
    if (!it.overwritten.empty()) it.overwritten.erase(allocation);
    const auto shadow = it.shadows.find(reinterpret_cast<uintptr_t>(allocation));
    if (shadow == it.shadows.end()) return;
    if (origin) it.add_hazards(*shadow->second, *origin);
    if (it.spare.size() < it.spare.capacity()) {
      shadow->second->histories.clear();
      shadow->second->marked.clear();
      it.spare.push_back(std::move(shadow->second));
    }
    it.shadows.erase(shadow);
  });
}

void forget(uintptr_t key) {
  if (!detecting()) return;
  with_detector([&](Detector& it, Races&) {
    it.shadows.erase(key);
    it.busy_pinned.erase(key);
  });
}

void note_overwritten(const void* allocation, const Actor& replay) {
  with_detector([&](Detector& it, Races&) { it.overwritten.insert_or_assign(allocation, replay); });
}

size_t remembered() {
  size_t count = 0;
  with_detector([&](const Detector& it, Races&) {
    count = it.hazards.size() + it.overwritten.size();
    for (const auto& [key, shadow] : it.shadows) {
      for (const History& history : shadow->histories) count += history.size();
    }
  });
  return count;
}

}  // namespace foothill::runtime::races
