// What one stream has done to one block of memory.
#pragma once

#include <c10/util/SmallVector.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "runtime/races/detector.h"
#include "runtime/races/region.h"

namespace foothill::runtime::races {

struct Access {
  Region region;
  bool writes;
  uint64_t tick;  // Of its stream's clock.
  Actor actor;

  // Then whatever would race with `older` races with this too.
  bool supersedes(const Access& older) const {
    return (writes || !older.writes) && region == older.region;
  }
};

class History {
 public:
  // Of the distinct views that no synchronisation has settled, at least this many are kept.
  static constexpr size_t kMostAccesses = 16384;

  explicit History(size_t lane) : lane(lane) {}

  const Access& newest() const { return accesses_.back(); }

  // The newest that conflicts, among those after `known`. Ordered accesses cost nothing.
  const Access* find_conflict(const Region& region, bool writes, uint64_t known) const {
    for (const Access& access : std::views::reverse(accesses_)) {
      if (access.tick <= known) break;
      if ((writes || access.writes) && region.overlaps(access.region)) return &access;
    }
    return nullptr;
  }

  // The host has seen the stream finish everything up to `finished`.
  void add(Access access, uint64_t finished) {
    while (!accesses_.empty() && (newest().tick <= finished || access.supersedes(newest()))) {
      accesses_.pop_back();
    }
    accesses_.push_back(std::move(access));
    if (accesses_.size() >= compact_at_) compact(finished);
  }

  size_t size() const { return accesses_.size(); }

  size_t lane;

 private:
  void compact(uint64_t finished) {
    const auto hash = [](const Region& region) {
      return c10::get_hash(region.begin, region.run, region.extent);
    };
    std::unordered_map<Region, bool, decltype(hash)> written_later;
    decltype(accesses_) kept;
    for (Access& access : std::views::reverse(accesses_)) {
      if (access.tick <= finished) break;
      const auto [later, is_first] = written_later.try_emplace(access.region, access.writes);
      if (!is_first && (later->second || !access.writes)) continue;
      later->second = access.writes;
      kept.push_back(std::move(access));
      if (kept.size() == kMostAccesses) break;
    }
    std::ranges::reverse(kept);
    accesses_ = std::move(kept);
    compact_at_ = std::max(kFewAccesses, 4 * accesses_.size());
  }

  static constexpr size_t kFewAccesses = 32;

  c10::SmallVector<Access, 2> accesses_;  // Oldest first.
  size_t compact_at_ = kFewAccesses;
};

}  // namespace foothill::runtime::races
