#include "runtime/block_pool.h"

#include <sys/mman.h>

#include <cstdint>
#include <utility>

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
  void* mapping =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_up(address, kHugePage) - address;
  char* data = static_cast<char*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(data + size, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(data, size, MADV_HUGEPAGE);
#endif
  return data;
}

void absorb_next(BlockPool::Block* block) {
  const BlockPool::Block* next = block->next;
  block->size += next->size;
  block->next = next->next;
  if (block->next != nullptr) block->next->previous = block;
  delete next;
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

BlockPool::Block* BlockPool::take(size_t bytes) {
  Block wanted{.data = nullptr, .size = block_size(bytes), .small = is_small(bytes)};
  FreeBlocks& blocks = free_blocks(wanted.small);
  const auto best = blocks.lower_bound(&wanted);
  if (best == blocks.end()) return nullptr;

  auto node = blocks.extract(best);
  Block* block = node.value();
  block->in_use = true;
  if (block->size > wanted.size) {
    auto* rest = new Block{.data = block->data + wanted.size,
                           .size = block->size - wanted.size,
                           .small = block->small,
                           .previous = block,
                           .next = block->next};
    if (rest->next != nullptr) rest->next->previous = rest;
    block->next = rest;
    block->size = wanted.size;
    node.value() = rest;
    blocks.insert(std::move(node));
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
  block->in_use = false;
  FreeBlocks::node_type node;  // Reused, to spare a malloc.
  if (block->next != nullptr && !block->next->in_use) {
    node = blocks.extract(block->next);
    absorb_next(block);
  }
  if (block->previous != nullptr && !block->previous->in_use) {
    block = block->previous;
    node = blocks.extract(block);
    absorb_next(block);
  }
  if (node.empty()) {
    blocks.insert(block);
  } else {
    node.value() = block;
    blocks.insert(std::move(node));
  }
}

void BlockPool::remove_segment(Block* block) {
  free_blocks(block->small).erase(block);
  munmap(block->data, block->size);
  delete block;
}

}  // namespace foothill::runtime
