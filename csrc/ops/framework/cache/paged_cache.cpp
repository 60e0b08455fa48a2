#include "ops/framework/cache/paged_cache.h"

#include <cstring>
#include <utility>

#include "chips/rules/caches.h"
#include "ops/framework/buffers.h"
#include "ops/framework/rows.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::cache {
namespace {

constexpr int64_t kTileBytes = 32;
constexpr int64_t kBytesPerThread = 1 << 16;

int64_t slot_axis_of(const Tensor& cache, Paging paging) {
  return paging == Paging::kTiled ? cache.dim() - 2 : 1;
}

// A tile is too short to be worth a call of memcpy.
void copy_run(char* to, const char* from, int64_t bytes) {
  bytes == kTileBytes ? std::memcpy(to, from, kTileBytes) : std::memcpy(to, from, bytes);
}

}  // namespace

bool is_in_nz(const Tensor& tensor) {
  return runtime::has_private_format(tensor) && chips::is_nz(runtime::format_of(tensor));
}

Paging paging_by_format(const Call& call, const Tensor& cache, const Tensor& rows) {
  if (is_in_nz(cache)) return Paging::kTiled;
  if (cache.dim() != 4 || rows.dim() != 3 ||
      cache.sym_sizes().slice(2) == rows.sym_sizes().slice(1) ||
      cache.sym_size(3) != kTileBytes / cache.element_size() ||
      cache.sym_size(1) * cache.sym_size(3) != rows.sym_size(1) * rows.sym_size(2)) {
    return Paging::kPlain;
  }
  call.refuse_unless(call.is_meta(), chips::rules::kTilesNeedNz, "shape ", cache.sym_sizes());
  return Paging::kTiled;
}

void check_cache(const Call& call, const Argument& cache, Paging paging, const c10::SymInt& heads,
                 const c10::SymInt& head_size) {
  const c10::SymIntArrayRef sizes = cache.sym_sizes();
  if (paging == Paging::kTiled) {
    const bool fits =
        (sizes.size() == 4 || sizes.size() == 5) &&
        sizes[1] * (sizes.size() == 5 ? sizes[2] : 1) * sizes.back() == heads * head_size;
    call.check(fits, kOpsParam, "in NZ, ", cache.name, " must have shape [blocks, ",
               heads * head_size, " / tile, block_size, tile], but got ", sizes);
    return;
  }
  call.check(sizes.size() == 4 && sizes[2] == heads && sizes[3] == head_size, kOpsParam, cache.name,
             " must have shape [blocks, block_size, ", heads, ", ", head_size, "], but got ",
             sizes);
  const int64_t tile = kTileBytes / cache.element_size();
  call.check(paging == Paging::kPlain || head_size % tile == 0, kOpsParam,
             "in NZ, the last size of ", cache.name, " must be a multiple of ", tile, ", but got ",
             head_size);
}

void check_cache(const Call& call, const Argument& cache, Paging paging, const Argument& rows) {
  call.check(rows.dim() == 3, kOpsParam, rows.name,
             " must have shape [tokens, heads, head_size], but got ", rows.sym_sizes());
  call.check_dtype(cache, {rows.scalar_type()});
  check_cache(call, cache, paging, rows.sym_size(1), rows.sym_size(2));
}

void check_same_blocks(const Call& call, const Argument& cache, const Argument& model,
                       Paging paging) {
  const c10::SymInt block_size = model.sym_size(slot_axis_of(model, paging));
  call.check(cache.sym_size(0) == model.sym_size(0) &&
                 cache.sym_size(slot_axis_of(cache, paging)) == block_size,
             kOpsParam, cache.name, " must have ", model.sym_size(0), " blocks of ", block_size,
             " like ", model.name, ", but got shape ", cache.sym_sizes());
}

PagedCache::PagedCache(const Tensor& cache, int64_t slot_axis)
    : tensor_(cache),
      blocks_(cache.size(0)),
      block_size_(cache.size(slot_axis)),
      block_stride_(cache.stride(0)),
      slot_stride_(cache.stride(slot_axis)) {
  for (int64_t dim = 1; dim < cache.dim(); ++dim) {
    row_sizes_.push_back(dim == slot_axis ? 1 : cache.size(dim));
    row_strides_.push_back(cache.stride(dim));
  }
}

PagedCache::PagedCache(const Call& call, const Argument& cache, Paging paging)
    : PagedCache(cache, slot_axis_of(cache, paging)) {
  if (paging != Paging::kRetiled || cache.numel() == 0) return;
  call.check(contiguous_from(cache) <= 1, kOpsParam, "in NZ, each block of ", cache.name,
             " must be contiguous, but it has strides ", cache.strides());
  const int64_t tile = kTileBytes / cache.element_size();
  slot_stride_ = tile;
  row_sizes_ = {cache.size(2) * cache.size(3) / tile, tile};
  row_strides_ = {block_size_ * tile, 1};
}

PagedCache PagedCache::of_windows(const Tensor& cache, int64_t slot_axis, int64_t length) {
  PagedCache windows(cache, slot_axis);
  windows.row_sizes_[slot_axis - 1] = length;
  return windows;
}

Indices PagedCache::read_slots(const Call& call, const Argument& slots) const {
  Indices values = read_indices(slots);
  for (size_t i = 0; i < values.size(); ++i) {
    call.check(values[i] < 0 || (block_size_ != 0 && values[i] / block_size_ < blocks_), kOpsValue,
               slots.name, " must stay within ", blocks_, " blocks of ", block_size_,
               " slots, but entry ", i, " is ", values[i]);
  }
  return values;
}

Indices PagedCache::slots_in_blocks(const Call& call, const Argument& index, const Indices& blocks,
                                    const Indices& lengths) const {
  call.check(block_size_ > 0, kOpsParam, "the blocks of the cache must not be empty");
  int64_t needed = 0;
  for (const int64_t length : lengths) needed += kernels::divide_up(length, block_size_);
  call.check(std::ssize(blocks) == needed, kOpsParam, index.name, " must name the ", needed,
             " blocks that the sequences fill, but got shape ", index.sizes());
  Indices slots;
  auto next = blocks.begin();
  for (const int64_t length : lengths) {
    for (int64_t first = 0; first < length; first += block_size_) {
      const int64_t block = *next++;
      call.check(block < blocks_, kOpsValue, index.name, " must stay within ", blocks_,
                 " blocks, but names block ", block);
      for (int64_t i = 0; i < std::min(block_size_, length - first); ++i) {
        slots.push_back(block < 0 ? -1 : block * block_size_ + i);
      }
    }
  }
  return slots;
}

PagedCache::Runs PagedCache::runs() const {
  const int64_t bytes = tensor_.element_size();
  size_t axes = row_sizes_.size();
  int64_t run = 1;
  while (axes > 0 && (row_sizes_[axes - 1] == 1 || row_strides_[axes - 1] == run)) {
    run *= row_sizes_[--axes];
  }
  Indices offsets = {0};
  while (axes-- > 0) {
    const int64_t inner = std::ssize(offsets);
    offsets.resize(inner * row_sizes_[axes]);
    for (int64_t i = inner; i < std::ssize(offsets); ++i) {
      offsets[i] = offsets[i - inner] + row_strides_[axes] * bytes;
    }
  }
  return {std::move(offsets), run * bytes};
}

int64_t PagedCache::offset_of(int64_t slot) const {
  return (slot / block_size_ * block_stride_ + slot % block_size_ * slot_stride_) *
         tensor_.element_size();
}

void PagedCache::write(const Indices& slots, const Tensor& rows) const {
  if (rows.numel() == 0 || tensor_.numel() == 0) return;
  const int64_t count = std::ssize(slots);
  const bool in_place = rows.size(0) == count && contiguous_from(rows) <= 1;
  const Tensor source = in_place ? rows : rows.contiguous();
  const Runs row = runs();
  const int64_t step = in_place ? rows.stride(0) * rows.element_size() : row.row_bytes();
  const auto* from = static_cast<const char*>(source.const_data_ptr());
  auto* to = static_cast<char*>(tensor_.mutable_data_ptr());
  const kernels::Threads threads = torch_threads();
  const int64_t parts = threads.parts(count * row.row_bytes(), kBytesPerThread);
  // A block belongs to one thread, which keeps the order of writes to one slot.
  threads.run(parts, [&](int64_t part) {
    for (int64_t i = 0; i < count; ++i) {
      if (slots[i] < 0 || slots[i] / block_size_ % parts != part) continue;
      char* slot = to + offset_of(slots[i]);
      const char* run = from + i * step;
      for (const int64_t offset : row.offsets) {
        copy_run(slot + offset, run, row.bytes);
        run += row.bytes;
      }
    }
  });
}

void PagedCache::read(const Indices& slots, const Tensor& rows) const {
  if (rows.numel() == 0 || slots.empty()) return;
  const Tensor target = contiguous_from(rows) <= 1 ? rows : rows.contiguous();
  const Runs row = runs();
  const int64_t step = target.stride(0) * target.element_size();
  const auto* from = static_cast<const char*>(tensor_.const_data_ptr());
  auto* to = static_cast<char*>(target.mutable_data_ptr());
  const int64_t grain = kBytesPerThread / row.row_bytes();
  torch_threads().split(std::ssize(slots), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const char* slot = from + offset_of(slots[i]);
      char* run = to + i * step;
      for (const int64_t offset : row.offsets) {
        copy_run(run, slot + offset, row.bytes);
        run += row.bytes;
      }
    }
  });
  if (!target.is_same(rows)) rows.copy_(target);
}

Indices lengths_between(const Call& call, const Argument& totals, int64_t first, Indices ends) {
  for (int64_t& end : ends) {
    call.check(end >= first, kOpsValue, totals.name, " must not fall, but ", end, " follows ",
               first);
    const int64_t start = std::exchange(first, end);
    end -= start;
  }
  return ends;
}

}  // namespace foothill::ops::cache
