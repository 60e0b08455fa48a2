// A cache as numbered slots, each of which holds one token's row.
#pragma once

#include <ATen/core/DimVector.h>

#include "ops/framework/call.h"
#include "ops/framework/indices.h"

namespace foothill::ops::cache {

// How a block holds its rows. The card's NZ cuts each row into tiles of 32 bytes, and keeps the
// same tile of all the block's rows together.
enum class Paging {
  kPlain,    // [blocks, block_size, heads, head_size]
  kTiled,    // [blocks, tiles, block_size, tile], where the tiles may take two axes.
  kRetiled,  // The memory of the second, under the shape of the first.
};

bool is_in_nz(const Tensor& tensor);

// For operators that tell the paging from the storage format. A meta tensor has none, and a copy
// may have lost it, so a shape that fits `rows` only as tiles counts too.
Paging paging_by_format(const Call& call, const Tensor& cache, const Tensor& rows);

void check_cache(const Call& call, const Argument& cache, Paging paging, const c10::SymInt& heads,
                 const c10::SymInt& head_size);

// The same for rows of [tokens, heads, head_size], whose dtype it must have.
void check_cache(const Call& call, const Argument& cache, Paging paging, const Argument& rows);

// Both have passed check_cache().
void check_same_blocks(const Call& call, const Argument& cache, const Argument& model,
                       Paging paging);

// Slot s is row s % block_size of block s / block_size. The tensor may have any strides.
class PagedCache {
 public:
  PagedCache(const Call& call, const Argument& cache, Paging paging);

  // Axis 0 numbers the blocks, and `slot_axis` their slots. The other axes make up a row.
  PagedCache(const Tensor& cache, int64_t slot_axis);

  // The same, where a row also spans `length` places of that axis, from its slot on.
  static PagedCache of_windows(const Tensor& cache, int64_t slot_axis, int64_t length);

  int64_t blocks() const { return blocks_; }
  int64_t block_size() const { return block_size_; }

  // Bad input if any is beyond the cache. A negative one stands for padding.
  Indices read_slots(const Call& call, const Argument& slots) const;

  // Sequences of these lengths fill the listed blocks, each from the start of a new one. A negative
  // block stands for padding.
  Indices slots_in_blocks(const Call& call, const Argument& index, const Indices& blocks,
                          const Indices& lengths) const;

  // `rows` has the cache's dtype, and a row for each slot. Padding is skipped, and of equal slots
  // the last wins.
  void write(const Indices& slots, const Tensor& rows) const;

  // Fills the first rows. No slot is padding.
  void read(const Indices& slots, const Tensor& rows) const;

 private:
  // A row as runs of adjacent bytes.
  struct Runs {
    Indices offsets;
    int64_t bytes;

    int64_t row_bytes() const { return std::ssize(offsets) * bytes; }
  };

  Runs runs() const;
  int64_t offset_of(int64_t slot) const;  // In bytes.

  Tensor tensor_;
  int64_t blocks_;
  int64_t block_size_;
  int64_t block_stride_;
  int64_t slot_stride_;
  at::DimVector row_sizes_;
  at::DimVector row_strides_;
};

// The length of each sequence, from the running totals of lengths that start at `first`.
Indices lengths_between(const Call& call, const Argument& totals, int64_t first, Indices ends);

}  // namespace foothill::ops::cache
