// A best-fit cache of host memory. It maps large segments, cuts them into blocks, and merges
// neighbours as they come back. What the card would reserve is card_cache.h's business.
#pragma once

#include <array>
#include <cstddef>
#include <set>
#include <tuple>

namespace foothill::runtime {

// Not thread-safe.
class BlockPool {
 public:
  struct Block {
    char* data;
    size_t size;
    bool small;  // Small and large requests never share a segment.
    bool in_use = false;
    Block* previous = nullptr;  // Neighbours within the segment.
    Block* next = nullptr;

    bool fills_segment() const { return previous == nullptr && next == nullptr; }
  };

  static size_t block_size(size_t bytes);
  static size_t segment_size(size_t bytes);
  static bool is_small(size_t bytes);

  // Null if no cached block is large enough.
  Block* take(size_t bytes);

  // Maps a segment that can serve `bytes`. False if the system has no memory for it.
  bool add_segment(size_t bytes);

  void give_back(Block* block);

  // Calls visit(block) for each free block.
  template <class Visit>
  void for_each_free(Visit visit) const {
    for (const auto& blocks : free_) {
      for (Block* block : blocks) visit(block);
    }
  }

  // Unmaps a free block that fills its segment.
  void remove_segment(Block* block);

 private:
  struct BySizeThenAddress {
    bool operator()(const Block* a, const Block* b) const {
      return std::tie(a->size, a->data) < std::tie(b->size, b->data);
    }
  };
  using FreeBlocks = std::set<Block*, BySizeThenAddress>;

  FreeBlocks& free_blocks(bool small) { return free_.at(small ? 0 : 1); }

  std::array<FreeBlocks, 2> free_;
};

}  // namespace foothill::runtime
