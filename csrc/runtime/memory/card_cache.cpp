#include "runtime/memory/card_cache.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <vector>

#include "runtime/machine.h"

namespace foothill::runtime::memory {
namespace {

using CardBlock = CardCache::Block;

constexpr chips::Capability kUnpaddedBlocks{"blocks without 32 spare bytes",
                                            chips::k950,
                                            {chips::Evidence::kSource, "NPUCachingAllocator.cpp"}};

constexpr size_t kSmallestBlock = 512;
constexpr size_t kLargestSmallBlock = kMebibyte;
constexpr size_t kSegmentUnit = 2 * kMebibyte;
constexpr size_t kGibibyte = kMebibyte << 10;
constexpr c10::MempoolId_t kDefaultPool{};

size_t next_multiple(size_t value, size_t unit) {
  return (value + unit - 1) / unit * unit;
}

bool has_state(const CardBlock* block, CardBlock::State state) {
  return block != nullptr && block->state == state;
}

// Shortens an unlisted block to `size`, and returns the rest of it.
CardBlock* cut(CardBlock* block, size_t size) {
  auto* rest = new CardBlock(*block);
  rest->address += size;
  rest->size -= size;
  rest->previous = block;
  if (rest->next != nullptr) rest->next->previous = rest;
  block->size = size;
  block->next = rest;
  return rest;
}

void join_next(CardBlock* block) {
  const CardBlock* next = block->next;
  block->size += next->size;
  block->next = next->next;
  if (block->next != nullptr) block->next->previous = block;
  delete next;
}

bool is_idle_segment(const CardBlock* block) {
  return block->page == 0 && block->fills_segment();
}

// What it could grow to.
size_t reach(const CardBlock* block) {
  return block->size +
         (has_state(block->next, CardBlock::State::kUnmapped) ? block->next->size : 0);
}

// The first run of unused blocks that touches a gap and is long enough.
CardBlock* first_room(const CardCache::Arena& arena, size_t size) {
  for (const auto& [address, gap] : arena.unmapped) {
    CardBlock* first = has_state(gap->previous, CardBlock::State::kFree) ? gap->previous : gap;
    size_t room = 0;
    for (const CardBlock* each = first; each != nullptr && each->state != CardBlock::State::kInUse;
         each = each->next) {
      room += each->size;
    }
    if (room >= size) return first;
  }
  return nullptr;
}

}  // namespace

size_t CardCache::capacity() {
  return settings().memory;
}

size_t CardCache::block_size(const CacheConfig& config, size_t bytes) {
  const size_t size = bytes + (supports(kUnpaddedBlocks) ? 0 : 32);
  const size_t doubling = std::clamp<size_t>(std::bit_width(size / kMebibyte), 1, 16) - 1;
  const size_t divisions = config.divisions.at(doubling);
  const bool divided = divisions > 1 && (size - 1) / kSmallestBlock >= divisions;
  return divided ? next_multiple(size, std::bit_floor(size) / divisions)
                 : next_multiple(size, kSmallestBlock);
}

size_t CardCache::segment_size(const CacheConfig& config, size_t size) {
  if (size <= kLargestSmallBlock) return kSegmentUnit;
  if (config.gibibyte_pages) return next_multiple(size, kGibibyte);
  return size < 10 * kMebibyte ? config.large_segment : next_multiple(size, kSegmentUnit);
}

CardBlock* CardCache::take(const Request& request) {
  const auto& [config, pool, stream, size, capturing] = request;
  const bool small = size <= kLargestSmallBlock;
  Arena& arena = arenas_.try_emplace({pool, stream.id(), small}, pool, stream, small).first->second;
  if (!small && pool == kDefaultPool) ++searches_;
  Block* block = best_fit(arena, request);
  if (block == nullptr) block = grow_under_pressure(arena, request);
  if (block == nullptr) return nullptr;

  if (config.expandable && config.expandable_alignment != 0 && size >= kSegmentUnit) {
    const size_t lead = next_multiple(block->address, config.expandable_alignment) - block->address;
    if (lead != 0 && lead + size <= block->size) {
      block = cut(block, lead);
      list(block->previous, State::kFree);
    }
  }
  const size_t spare = block->size - size;
  if (small || config.expandable ? spare >= kSmallestBlock
                                 : spare > kLargestSmallBlock && size < config.max_split) {
    list(cut(block, size), State::kFree);
  }
  add(stats.active, small, 1);
  add(stats.active_bytes, small, block->size);
  return block;
}

void CardCache::give_back(Block* block) {
  subtract(stats.active, block->arena->small, 1);
  subtract(stats.active_bytes, block->arena->small, block->size);
  merge(block, State::kFree);
}

void CardCache::list(Block* block, State state) {
  Arena& arena = *block->arena;
  block->state = state;
  block->freed_at = searches_;
  if (state == State::kUnmapped) {
    arena.unmapped.emplace(block->address, block);
    return;
  }
  if (arena.spare) {
    const auto hint = arena.after_spare != nullptr ? arena.after_spare->entry : arena.free.end();
    arena.spare.value() = block;
    block->entry = arena.free.insert(hint, std::exchange(arena.spare, {}));
  } else {
    block->entry = arena.free.insert(block).first;
  }
  if (block->page != 0 || block->fills_segment()) return;
  add(stats.inactive_split, arena.small, 1);
  add(stats.inactive_split_bytes, arena.small, block->size);
}

CardBlock* CardCache::unlist(Block* block) {
  Arena& arena = *block->arena;
  if (block->state == State::kUnmapped) {
    arena.unmapped.erase(block->address);
  } else {
    const auto after = std::next(block->entry);
    arena.after_spare = after != arena.free.end() ? *after : nullptr;
    arena.spare = arena.free.extract(block->entry);
  }
  block->state = State::kInUse;
  if (block->page != 0 || block->fills_segment()) return block;
  subtract(stats.inactive_split, arena.small, 1);
  subtract(stats.inactive_split_bytes, arena.small, block->size);
  return block;
}

// Lists the block in that state, as one with the neighbours that have it too.
CardBlock* CardCache::merge(Block* block, State state) {
  if (has_state(block->next, state)) {
    unlist(block->next);
    join_next(block);
  }
  if (has_state(block->previous, state)) {
    block = unlist(block->previous);
    join_next(block);
  }
  list(block, state);
  return block;
}

void CardCache::count_reserved(const Block& block, bool gained) {
  const auto update = gained ? add : subtract;
  update(stats.reserved_bytes, block.arena->small, block.size);
  ++(gained ? stats.num_device_alloc : stats.num_device_free);
  if (block.page != 0)
    return on_segment(gained ? Action::kSegmentMap : Action::kSegmentUnmap, block);
  update(stats.segment, block.arena->small, 1);
  on_segment(gained ? Action::kSegmentAlloc : Action::kSegmentFree, block);
}

CardBlock* CardCache::best_fit(Arena& arena, const Request& request) {
  const CacheConfig& config = request.config;
  Block wanted{.arena = &arena, .address = 0, .size = request.size, .page = 0};
  const auto end = arena.free.end();
  auto best = arena.free.lower_bound(&wanted);
  // A block that can grow is spared while a larger one cannot. All are, once the key is turned off.
  while (best != end && (*best)->page != 0) {
    const auto next = std::next(best);
    if (config.expandable && (next == end || reach(*next) >= reach(*best))) break;
    best = next;
  }
  if (best == end) return nullptr;
  const size_t too_large =
      request.size < config.max_split ? config.max_split : request.size + config.max_oversize_waste;
  return (*best)->size < too_large ? unlist(*best) : nullptr;
}

// Each step gives up more of the cache.
CardBlock* CardCache::grow_under_pressure(Arena& arena, const Request& request) {
  const CacheConfig& config = request.config;
  if (fraction < 1 && config.collection_threshold > 0) {
    collect_garbage(
        static_cast<size_t>(config.collection_threshold * static_cast<double>(limit())));
  }
  const size_t wanted = reserved() + segment_size(config, request.size);
  if (config.fails_early && (fraction == 1 || wanted <= limit()) &&
      static_cast<double>(wanted) > config.fraction * static_cast<double>(capacity())) {
    return nullptr;
  }
  Block* block = grow(arena, request);
  if (block == nullptr && release_oversize(arena, request)) block = grow(arena, request);
  if (block != nullptr || request.capturing) return block;
  ++stats.num_alloc_retries;
  ++stats.num_sync_all_streams;
  release_idle();
  return grow(arena, request);
}

CardBlock* CardCache::grow(Arena& arena, const Request& request) {
  const size_t size = segment_size(request.config, request.size);
  if (fraction < 1 && reserved() + size > limit()) return nullptr;
  if (request.config.expandable) return grow_expandable(arena, request);
  if (size > free()) return nullptr;
  Block* block = new_segment(arena, size, 0);
  count_reserved(*block, true);
  return block;
}

CardBlock* CardCache::grow_expandable(Arena& arena, const Request& request) {
  if (request.size > capacity()) return nullptr;
  Block* block = first_room(arena, request.size);
  if (block == nullptr) {
    const size_t large_page =
        request.config.gibibyte_pages ? kGibibyte : request.config.expandable_page;
    const size_t page = arena.small ? kSegmentUnit : large_page;
    // An eighth more addresses than memory leaves room for gaps.
    block = new_segment(arena, next_multiple(capacity() + capacity() / 8, page), page);
    list(block, State::kUnmapped);
  }
  while (block->state == State::kUnmapped || block->size < request.size) {
    Block* gap = block->state == State::kUnmapped ? block : block->next;
    const size_t missing = request.size - (gap == block ? 0 : block->size);
    const size_t size = std::min(gap->size, next_multiple(missing, gap->page));
    if (size > free()) return nullptr;
    unlist(gap);
    if (size < gap->size) list(cut(gap, size), State::kUnmapped);
    count_reserved(*gap, true);
    block = merge(gap, State::kFree);
  }
  return unlist(block);
}

CardBlock* CardCache::new_segment(Arena& arena, size_t size, size_t page) {
  const uintptr_t address = next_multiple(next_address_, std::max(page, kSegmentUnit));
  next_address_ = address + size + kSegmentUnit;
  return new Block{.arena = &arena, .address = address, .size = size, .page = page};
}

void CardCache::release_segment(Block* block) {
  count_reserved(*unlist(block), false);
  delete block;
}

void CardCache::unmap_pages(Block* block) {
  const uintptr_t first = next_multiple(block->address, block->page);
  const uintptr_t last = (block->address + block->size) / block->page * block->page;
  if (first >= last) return;
  unlist(block);
  if (first > block->address) {
    block = cut(block, first - block->address);
    list(block->previous, State::kFree);
  }
  if (last - first < block->size) list(cut(block, last - first), State::kFree);
  count_reserved(*block, false);
  block = merge(block, State::kUnmapped);
  if (block->fills_segment()) delete unlist(block);
}

void CardCache::release_idle(c10::MempoolId_t pool) {
  for (auto& [key, arena] : arenas_) {
    if (arena.pool != pool) continue;
    for (Block* block : std::vector(arena.free.begin(), arena.free.end())) {
      if (block->page != 0) {
        unmap_pages(block);
      } else if (block->fills_segment()) {
        release_segment(block);
      }
    }
  }
}

// The least oversize segment that is large enough, or else the largest ones until they add up.
bool CardCache::release_oversize(Arena& arena, const Request& request) {
  std::vector<Block*> idle;
  std::ranges::copy_if(arena.free, std::back_inserter(idle), [&](const Block* block) {
    return block->size >= request.config.max_split && is_idle_segment(block);
  });
  const auto enough = std::ranges::lower_bound(idle, request.size, {}, &Block::size);
  if (enough != idle.end()) idle = {*enough};
  size_t released = 0;
  for (; released < request.size && !idle.empty(); idle.pop_back()) {
    released += idle.back()->size;
    release_segment(idle.back());
  }
  return released >= request.size;
}

// Releases the idle large segments that are older than the average, until little enough is left.
void CardCache::collect_garbage(size_t threshold) {
  std::vector<Block*> idle;
  for (const auto& [key, arena] : arenas_) {
    if (arena.small || arena.pool != kDefaultPool) continue;
    std::ranges::copy_if(arena.free, std::back_inserter(idle), is_idle_segment);
  }
  while (reserved() > threshold && !idle.empty()) {
    uint64_t total_age = 0;
    for (const Block* block : idle) total_age += searches_ - block->freed_at;
    const auto old = std::ranges::partition(idle, [&](const Block* block) {
      return (searches_ - block->freed_at) * idle.size() < total_age;
    });
    for (Block* block : old) release_segment(block);
    idle.erase(old.begin(), old.end());
  }
}

}  // namespace foothill::runtime::memory
