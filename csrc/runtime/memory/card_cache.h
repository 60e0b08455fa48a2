// The books of one card's caching allocator: which segments it would reserve, and where in them
// each tensor would lie. Its addresses are only numbers. The bytes are in a BlockPool. Source:
// Ascend/pytorch, NPUCachingAllocator.cpp.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Stream.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "runtime/memory/cache_config.h"
#include "runtime/memory/snapshot.h"

namespace foothill::runtime::memory {

// A StatArray holds the total, then the small pool's share, then the large pool's.
inline void add(c10::CachingAllocator::StatArray& stats, bool small, size_t amount) {
  stats[0].increase(amount);
  stats.at(small ? 1 : 2).increase(amount);
}

inline void subtract(c10::CachingAllocator::StatArray& stats, bool small, size_t amount) {
  stats[0].decrease(amount);
  stats.at(small ? 1 : 2).decrease(amount);
}

// Not thread-safe.
class CardCache {
 public:
  struct Arena;

  struct Block;
  struct BySize {
    bool operator()(const Block* a, const Block* b) const {
      return std::tie(a->size, a->address) < std::tie(b->size, b->address);
    }
  };
  using FreeBlocks = std::set<Block*, BySize>;

  struct Block {
    enum class State : uint8_t { kInUse, kFree, kUnmapped };

    Arena* arena;
    uintptr_t address;
    size_t size;
    size_t page;  // An expandable segment is mapped in pages of this size. 0 for a fixed one.
    State state = State::kInUse;
    Block* previous = nullptr;  // Neighbours within the segment.
    Block* next = nullptr;
    uint64_t freed_at = 0;            // In searches of the large arenas.
    FreeBlocks::iterator entry = {};  // While it is free.

    bool fills_segment() const { return previous == nullptr && next == nullptr; }
  };

  // Segments are shared only within one pool, one stream and one size class.
  struct Arena {
    c10::MempoolId_t pool;
    c10::Stream stream;
    bool small;
    FreeBlocks free = {};
    std::map<uintptr_t, Block*> unmapped = {};
    // A block that leaves `free` mostly comes back shorter or longer, but in the same rank. So its
    // node is kept, with the block that followed it.
    FreeBlocks::node_type spare = {};
    const Block* after_spare = nullptr;
  };

  struct Request {
    const CacheConfig& config;
    c10::MempoolId_t pool;
    c10::Stream stream;
    size_t size;  // From block_size().
    bool capturing;
  };

  static size_t block_size(const CacheConfig& config, size_t bytes);
  static size_t segment_size(const CacheConfig& config, size_t size);
  static size_t capacity();

  size_t limit() const { return static_cast<size_t>(fraction * static_cast<double>(capacity())); }
  size_t allocated() const { return stats.allocated_bytes[0].current; }
  size_t reserved() const { return stats.reserved_bytes[0].current; }
  size_t free() const { return capacity() - std::min(reserved(), capacity()); }

  // Null if the card is out of memory.
  Block* take(const Request& request);
  void give_back(Block* block);

  // Returns what holds no tensor to the card.
  void release_idle(c10::MempoolId_t pool = {});

  template <class Visit>
  void for_each_free(Visit visit) const {
    for (const auto& [key, arena] : arenas_) {
      for (const Block* block : arena.free) visit(*block);
    }
  }

  // It keeps those of segments and of free and active blocks. The rest are its owner's.
  c10::CachingDeviceAllocator::DeviceStats stats;
  double fraction = 1;
  std::function<void(Action, const Block&)> on_segment;

 private:
  using State = Block::State;

  void list(Block* block, State state);
  Block* unlist(Block* block);
  Block* merge(Block* block, State state);
  void count_reserved(const Block& block, bool gained);

  Block* best_fit(Arena& arena, const Request& request);
  Block* grow(Arena& arena, const Request& request);
  Block* grow_expandable(Arena& arena, const Request& request);
  Block* grow_under_pressure(Arena& arena, const Request& request);
  Block* new_segment(Arena& arena, size_t size, size_t page);

  void release_segment(Block* block);
  void unmap_pages(Block* block);
  bool release_oversize(Arena& arena, const Request& request);
  void collect_garbage(size_t threshold);

  std::map<std::tuple<c10::MempoolId_t, c10::StreamId, bool>, Arena> arenas_;
  // Equal blocks are told apart by address. Nobody knows a card's, so later segments lie higher.
  uintptr_t next_address_ = uintptr_t{1} << 44;
  uint64_t searches_ = 0;
};

}  // namespace foothill::runtime::memory
