#include "runtime/memory/block_pool.h"

#include <sys/mman.h>

#include <cstdint>
#include <iterator>

#include "runtime/memory/dry.h"

namespace foothill::runtime {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kBlockUnit = 512;
constexpr size_t kHugePage = 2 * kMiB;

size_t round_up(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Aligned to huge pages, which cut page faults and TLB misses 512-fold where Linux grants them.
char* map_aligned(size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (memory::is_dry() ? MAP_NORESERVE : 0);
  void* mapping = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_up(address, kHugePage) - address;
  char* data = static_cast<char*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(data + size, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(data, size, memory::is_dry() ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
#endif
  return data;
}

// Otherwise the few blocks with values would in time touch every page of a dry run's segments.
void discard_pages(const BlockPool::Block& block) {
  constexpr size_t kLargestPage = size_t{64} << 10;
  const auto address = reinterpret_cast<uintptr_t>(block.data);
  const size_t lead = round_up(address, kLargestPage) - address;
  madvise(block.data + lead, (block.size - lead) / kLargestPage * kLargestPage, MADV_DONTNEED);
}

void absorb(BlockPool::Block* block, const BlockPool::Block* neighbour) {
  block->size += neighbour->size;
  if (neighbour == block->next) {
    block->next = neighbour->next;
    if (block->next != nullptr) block->next->previous = block;
  } else {
    block->data = neighbour->data;
    block->previous = neighbour->previous;
    if (block->previous != nullptr) block->previous->next = block;
  }
  delete neighbour;
}

}  // namespace

size_t BlockPool::block_size(size_t bytes) {
  return round_up(bytes, kBlockUnit);
}

bool BlockPool::is_small(size_t bytes) {
  return bytes <= kMiB;
}

size_t BlockPool::segment_size(size_t bytes) {
  if (is_small(bytes)) return 2 * kMiB;
  return bytes < 10 * kMiB ? 20 * kMiB : round_up(bytes, kHugePage);
}

// A free block that shrinks or grows seldom changes its rank, and then the tree is left as it is.
BlockPool::Block* BlockPool::take(size_t bytes) {
  Block wanted{.data = nullptr, .size = block_size(bytes), .small = is_small(bytes)};
  FreeBlocks& blocks = free_blocks(wanted.small);
  const auto best = blocks.lower_bound(&wanted);
  if (best == blocks.end()) return nullptr;

  Block* rest = *best;
  if (rest->size == wanted.size) {
    blocks.erase(best);
    rest->in_use = true;
    return rest;
  }
  auto* block = new Block{.data = rest->data,
                          .size = wanted.size,
                          .small = wanted.small,
                          .in_use = true,
                          .previous = rest->previous,
                          .next = rest};
  if (block->previous != nullptr) block->previous->next = block;
  rest->previous = block;
  rest->data += wanted.size;
  rest->size -= wanted.size;
  if (best != blocks.begin() && blocks.key_comp()(rest, *std::prev(best))) {
    blocks.insert(blocks.extract(best));
  }
  return block;
}

bool BlockPool::add_segment(size_t bytes) {
  const size_t size = segment_size(bytes);
  char* data = map_aligned(size);
  if (data == nullptr) return false;
  const bool small = is_small(bytes);
  free_blocks(small).insert(new Block{.data = data, .size = size, .small = small});
  return true;
}

void BlockPool::give_back(Block* block) {
  FreeBlocks& blocks = free_blocks(block->small);
  if (!block->small && memory::is_dry()) discard_pages(*block);
  block->in_use = false;
  const auto is_free = [](const Block* other) { return other != nullptr && !other->in_use; };
  if (is_free(block->previous) && is_free(block->next)) {
    blocks.erase(block->next);
    absorb(block, block->next);
  }
  Block* neighbour = is_free(block->next) ? block->next : block->previous;
  if (!is_free(neighbour)) {
    blocks.insert(block);
    return;
  }
  const auto place = blocks.find(neighbour);
  absorb(neighbour, block);
  if (const auto after = std::next(place);
      after != blocks.end() && blocks.key_comp()(*after, neighbour)) {
    blocks.insert(blocks.extract(place));
  }
}

void BlockPool::remove_segment(Block* block) {
  free_blocks(block->small).erase(block);
  munmap(block->data, block->size);
  delete block;
}

}  // namespace foothill::runtime
