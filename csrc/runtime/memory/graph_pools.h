// The books of graphs' private pools. A graph replays at the addresses that it captured, so what is
// allocated during a capture comes from segments that nothing else gets while the graph lives.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <map>
#include <unordered_map>

#include "runtime/memory/block_pool.h"

namespace foothill::runtime {

struct GraphPool {
  c10::MempoolId_t id;
  uintptr_t key;  // Odd, so that it is no block's address.
  int users = 0;
  int capturing_streams = 0;
  int segments = 0;
  std::unordered_map<c10::Stream, BlockPool> caches = {};  // A block stays with its stream.
};

// Not thread-safe.
class GraphPools {
 public:
  bool empty() const { return pools_.empty(); }

  GraphPool& named(c10::MempoolId_t id) {
    last_key_ += 2;
    return pools_.try_emplace(id, GraphPool{id, last_key_}).first->second;
  }

  GraphPool* serving(c10::Stream stream) const {
    const auto found = serving_.find(stream);
    return found == serving_.end() ? nullptr : found->second;
  }

  // Null gives the stream back to the device's cache.
  void serve(c10::Stream stream, GraphPool* pool) {
    if (const auto before = serving_.extract(stream)) --before.mapped()->capturing_streams;
    if (pool != nullptr) ++serving_.emplace(stream, pool).first->second->capturing_streams;
  }

  GraphPool* containing(const void* data) const {
    const auto* address = static_cast<const char*>(data);
    const auto segment = segments_.lower_bound(address);
    const bool inside =
        segment != segments_.end() && address < segment->first + segment->second.size;
    return inside ? segment->second.pool : nullptr;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [id, pool] : pools_) visit(pool);
  }

  void add_segment(GraphPool& pool, const char* data, size_t size) {
    segments_.emplace(data, Segment{&pool, size});
    ++pool.segments;
  }

  void remove_segment(const char* data) { --segments_.extract(data).mapped().pool->segments; }

  void forget_if_unused(const GraphPool& pool) {
    if (pool.users == 0 && pool.segments == 0) pools_.erase(c10::MempoolId_t(pool.id));
  }

 private:
  struct Segment {
    GraphPool* pool;
    size_t size;
  };

  std::map<c10::MempoolId_t, GraphPool> pools_;
  std::unordered_map<c10::Stream, GraphPool*> serving_;
  std::map<const char*, Segment, std::greater<>> segments_;  // Highest start first.
  uintptr_t last_key_ = 1;
};

}  // namespace foothill::runtime
