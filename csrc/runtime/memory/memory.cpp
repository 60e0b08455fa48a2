#include "runtime/memory/memory.h"

#include <c10/util/env.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <ranges>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/memory/books.h"
#include "runtime/memory/dry.h"
#include "runtime/memory/extents.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/memory/user_pools.h"
#include "runtime/races/detector.h"
#include "runtime/report/site.h"

namespace foothill::runtime::memory {
namespace {

using Block = BlockPool::Block;

// By device. A graph's pool comes before these.
constinit thread_local std::array<GraphPool*, chips::kMaxDevices> thread_pools{};

// AddressSanitizer cannot see where one block of a segment ends and the next begins. So under it
// the pool only keeps the books, and the bytes come from malloc, in the exact size.
#ifdef __SANITIZE_ADDRESS__
void* bytes_for(const Block& block, size_t requested) {
  if (is_dry()) return block.data;
  void* data = nullptr;
  TORCH_CHECK(posix_memalign(&data, BlockPool::block_size(1), requested) == 0, "malloc failed");
  return data;
}
void discard_bytes(void* data) {
  if (!is_dry()) std::free(data);
}
#else
void* bytes_for(const Block& block, size_t /*requested*/) {
  return block.data;
}
void discard_bytes(void* /*data*/) {}
#endif

void drop_idle_segments(c10::DeviceIndex index, BlockPool& cache) {
  DeviceMemory& device = all().devices.at(index);
  std::vector<Block*> idle;
  cache.for_each_free([&](Block* block) {
    if (block->fills_segment()) idle.push_back(block);
  });
  for (Block* block : idle) {
    device.mapped -= block->size;
    if (&cache != &device.host) all().pools.remove_segment(block->data);
    cache.remove_segment(block);
  }
}

void drop_all_idle_segments() {
  c10::DeviceIndex index = 0;
  for (DeviceMemory& device : all().devices) drop_idle_segments(index++, device.host);
}

// Linux would map more than it can give, and kill the process when the pages are touched.
bool host_has_room(size_t bytes) {
  if (is_dry()) return true;
  for (const DeviceMemory& device : all().devices) bytes += device.mapped;
  return bytes <= all().host_bytes;
}

// False if the host has no room.
bool grow(c10::DeviceIndex index, BlockPool& cache, size_t bytes) {
  DeviceMemory& device = all().devices.at(index);
  const size_t segment = BlockPool::segment_size(bytes);
  // The card may be larger than the host, so this cache is not kept for as long as the card's.
  constexpr size_t kSlack = size_t{64} << 20;
  const size_t needed = std::max<size_t>(device.taken.peak, device.taken.current + bytes);
  if (device.mapped + segment > 2 * needed + kSlack) drop_idle_segments(index, device.host);
  const auto map = [&] { return host_has_room(segment) && cache.add_segment(bytes); };
  if (!map()) {
    drop_all_idle_segments();
    if (!map()) return false;
  }
  device.mapped += segment;
  return true;
}

// The host's side of an allocation. Null if the host has no room.
Allocation* take(c10::Stream stream, GraphPool* pool, size_t bytes) {
  const c10::DeviceIndex index = stream.device_index();
  DeviceMemory& device = all().devices.at(index);
  BlockPool& cache = pool != nullptr ? pool->caches[stream] : device.host;
  Block* block = cache.take(bytes);
  if (block == nullptr) {
    if (!grow(index, cache, bytes)) return nullptr;
    block = cache.take(bytes);
    if (pool != nullptr)
      all().pools.add_segment(*pool, block->data, BlockPool::segment_size(bytes));
  }
  device.taken.increase(block->size);
  void* data = pool != nullptr ? block->data : bytes_for(*block, bytes);
  const Origin origin{stream, block->small, ++all().serial};
  return &all()
              .allocations.emplace(data, Allocation{data, block, bytes, index, origin, pool})
              .first->second;
}

// A block of `large` bytes is nearly always a result. If no emptying of the card could make room
// for it, it is refused before its kernel spends time on it.
Allocation& take_or_fail(std::unique_lock<std::mutex>& lock, c10::Stream stream, GraphPool* pool,
                         size_t bytes, size_t large) {
  const c10::DeviceIndex device = stream.device_index();
  const bool hopeless = bytes >= large && bytes > all().devices.at(device).card.limit();
  if (Allocation* allocation = hopeless ? nullptr : take(stream, pool, bytes)) return *allocation;
  lock.unlock();
  const Holder holder{current_site()};
  lock.lock();
  if (hopeless) card_is_full(device, bytes, holder);
  host_is_full(device, bytes, holder);
}

void trim(GraphPool& pool) {
  if (pool.users != 0) return;
  for (auto& [stream, cache] : pool.caches) {
    drop_idle_segments(stream.device_index(), cache);
    all().devices.at(stream.device_index()).card.release_idle(pool.id);
  }
  all().pools.forget_if_unused(pool);
  graph_pools_exist = !all().pools.empty();
}

auto loans_within(const void* data, size_t bytes) {
  return std::ranges::subrange(
      all().loans.lower_bound(data),
      all().loans.lower_bound(static_cast<const std::byte*>(data) + bytes));
}

GraphPool* thread_pool(c10::DeviceIndex device) {
  return graph_pools_exist ? thread_pools.at(device) : nullptr;
}

std::span<const std::byte> extent_of(const void* data) {
  const auto& allocations = all().allocations;
  auto found = allocations.find(data);
  // Few pointers lie inside a block: slices of storages, and what comes back through DLPack.
  if (found == allocations.end()) {
    found = std::ranges::find_if(allocations, [&](const auto& each) {
      const auto offset =
          reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(each.first);
      return offset < each.second.requested;
    });
  }
  if (found == allocations.end()) return {};
  return {static_cast<const std::byte*>(found->first), found->second.requested};
}

// False if it is still on loan, or held back.
bool try_to_recycle(const Allocation& allocation) {
  if (!loans_within(allocation.data, allocation.requested).empty()) return false;
  GraphPool* pool = allocation.pool;
  if (allocation.held_back && pool != nullptr && pool->capturing_streams != 0) return false;
  DeviceMemory& device = all().devices.at(allocation.device);
  device.taken.decrease(allocation.block->size);
  if (allocation.on_card != nullptr) device.card.give_back(allocation.on_card);
  if (pool != nullptr) {
    pool->caches.at(allocation.origin.stream).give_back(allocation.block);
    trim(*pool);
  } else {
    device.host.give_back(allocation.block);
    discard_bytes(allocation.data);
  }
  return true;
}

}  // namespace

std::atomic<bool> graph_pools_exist = false;

void* allocate(c10::DeviceIndex device, size_t bytes) {
  const c10::Stream stream = current_stream(device);
  const bool later = counts_later();
  const Holder holder = later ? Holder() : current_holder();
  std::unique_lock<std::mutex> lock(mutex);
  GraphPool* capturing = graph_pools_exist ? all().pools.serving(stream) : nullptr;
  Allocation& allocation =
      take_or_fail(lock, stream, capturing != nullptr ? capturing : thread_pool(device), bytes,
                   /*large=*/64 * kMebibyte);
  allocation.captured = capturing != nullptr;
  try {
    later ? count_later(allocation) : count(allocation, bytes, holder);
  } catch (...) {
    const void* data = allocation.data;
    try_to_recycle(allocation);
    all().allocations.erase(data);
    throw;
  }
  return allocation.data;
}

void* allocate_scratch(c10::DeviceIndex device, size_t bytes) {
  const c10::Stream stream = current_stream(device);
  std::unique_lock<std::mutex> lock(mutex);
  Allocation& allocation =
      take_or_fail(lock, stream, thread_pool(device), bytes, /*large=*/1024 * kMebibyte);
  allocation.is_scratch = true;
  return allocation.data;
}

bool claim_scratch(c10::DeviceIndex device, const void* data) {
  const bool later = counts_later();
  const Holder holder = later ? Holder() : current_holder();
  const std::scoped_lock lock(mutex);
  const auto found = all().allocations.find(data);
  if (found == all().allocations.end()) return false;
  Allocation& allocation = found->second;
  if (!allocation.is_scratch || allocation.device != device) return false;
  later ? count_later(allocation) : count(allocation, allocation.requested, holder);
  allocation.is_scratch = false;
  return true;
}

bool release(void* data) {
  std::unique_lock lock(mutex);
  auto found = all().allocations.find(data);
  if (found == all().allocations.end()) return false;
  // The detector hears first, since another thread may get the block as soon as it is free.
  if (const Allocation& freed = found->second; !freed.is_scratch && races::detecting()) {
    const bool ends_pool = freed.pool != nullptr && freed.pool->users == 0;
    const uintptr_t pool_key = ends_pool ? freed.pool->key : 0;
    std::optional<Origin> origin;
    if (!freed.captured) origin = {freed.origin.stream, freed.origin.small, all().serial};
    lock.unlock();
    races::note_release(data, origin);
    if (ends_pool) races::forget(pool_key);
    lock.lock();
    found = all().allocations.find(data);
  }
  Allocation& allocation = found->second;
  if (allocation.on_card != nullptr) uncount(allocation);
  if (!try_to_recycle(allocation)) all().released_on_loan.push_back(allocation);
  all().allocations.erase(found);
  return true;
}

std::optional<Origin> origin(const void* data) {
  const std::scoped_lock lock(mutex);
  const auto found = all().allocations.find(data);
  if (found == all().allocations.end() || found->second.captured) return std::nullopt;
  return found->second.origin;
}

uint64_t last_serial() {
  const std::scoped_lock lock(mutex);
  return all().serial;
}

uintptr_t key_of(const void* data) {
  const std::scoped_lock lock(mutex);
  const auto address = reinterpret_cast<uintptr_t>(data);
  const auto found = all().allocations.find(data);
  if (found != all().allocations.end() && !found->second.captured) return address;
  if (const GraphPool* pool = all().pools.containing(data)) return pool->key;
  return reinterpret_cast<uintptr_t>(extent_of(data).data());
}

PoolUse::PoolUse(c10::MempoolId_t id) : id(std::move(id)) {
  const std::scoped_lock lock(mutex);
  ++all().pools.named(this->id).users;
  graph_pools_exist = true;
}

PoolUse::~PoolUse() {
  std::unique_lock lock(mutex);
  GraphPool& pool = all().pools.named(id);
  if (--pool.users != 0) return;
  const uintptr_t key = pool.key;
  trim(pool);
  lock.unlock();
  races::forget(key);
}

void allocate_from(c10::Stream stream, const PoolUse* pool) {
  const std::scoped_lock lock(mutex);
  all().pools.serve(stream, pool != nullptr ? &all().pools.named(pool->id) : nullptr);
  std::erase_if(all().released_on_loan, try_to_recycle);
}

void allocate_in_thread_from(c10::DeviceIndex device, const PoolUse* pool) {
  const std::scoped_lock lock(mutex);
  thread_pools.at(device) = pool != nullptr ? &all().pools.named(pool->id) : nullptr;
}

int users_of(const PoolUse& pool) {
  const std::scoped_lock lock(mutex);
  return all().pools.named(pool.id).users;
}

std::optional<c10::MempoolId_t> pool_of(const void* data) {
  const std::scoped_lock lock(mutex);
  const GraphPool* pool = all().pools.containing(data);
  return pool != nullptr ? std::optional(pool->id) : std::nullopt;
}

void hold_back(const void* data) {
  const std::scoped_lock lock(mutex);
  const auto found = all().allocations.find(data);
  if (found != all().allocations.end()) found->second.held_back = true;
}

std::vector<std::span<const std::byte>> blocks_since(const PoolUse& pool, uint64_t serial) {
  std::vector<std::span<const std::byte>> blocks;
  const std::scoped_lock lock(mutex);
  for (const auto& [start, each] : all().allocations) {
    if (each.pool == nullptr || each.pool->id != pool.id || each.origin.serial <= serial) continue;
    blocks.emplace_back(static_cast<const std::byte*>(start), each.requested);
  }
  return blocks;
}

Loan::Loan(const void* data, bool for_writing)
    : places_{static_cast<std::byte*>(const_cast<void*>(data))}, for_writing_(for_writing) {
  const std::scoped_lock lock(mutex);
  all().loans.emplace(data, this);
}

Loan::~Loan() {
  const std::scoped_lock lock(mutex);
  for (const std::byte* place : places_) {
    auto entry = all().loans.lower_bound(place);
    while (entry->second != this) ++entry;
    all().loans.erase(entry);
  }
  std::erase_if(all().released_on_loan, try_to_recycle);
}

bool Loan::has_moved() const {
  const std::scoped_lock lock(mutex);
  return places_.size() > 1;
}

void Loan::forward(size_t offset, size_t bytes) const {
  const std::scoped_lock lock(mutex);
  if (places_.size() == 1 || offset >= kept_) return;
  std::memcpy(places_.back() + offset, places_.front() + offset, std::min(bytes, kept_ - offset));
}

// The copy is under the lock, so a write either is in it or will be forwarded.
void move(void* to, const void* from, size_t bytes) {
  ensure_room(to);
  const std::scoped_lock lock(mutex);
  if (bytes != 0) std::memcpy(to, from, bytes);
  std::vector<Loan*> writers;
  for (auto [entry, end] = all().loans.equal_range(from); entry != end; ++entry) {
    if (entry->second->for_writing_) writers.push_back(entry->second);
  }
  for (Loan* loan : writers) {
    loan->kept_ = std::min(loan->kept_, bytes);
    if (loan->kept_ == 0) continue;
    loan->places_.push_back(static_cast<std::byte*>(to));
    all().loans.emplace(to, loan);
  }
}

std::optional<c10::DeviceIndex> owner(const void* data) {
  const std::scoped_lock lock(mutex);
  const auto found = all().allocations.find(data);
  return found == all().allocations.end() ? std::nullopt : std::optional(found->second.device);
}

void empty_cache() {
  const std::scoped_lock lock(mutex);
  drop_all_idle_segments();
  c10::DeviceIndex index = 0;
  for (DeviceMemory& device : all().devices) {
    device.taken.reset_peak();
    if (device.card.reserved() != 0) {
      device.card.release_idle();
      note_reserved(index);
    }
    ++index;
  }
}

size_t free_bytes(c10::DeviceIndex device) {
  // Programs fill what is free, and the card may be larger than the host. So unless the user has
  // chosen a capacity, the devices offer half of the host between them.
  static const bool chosen = !c10::utils::get_env("FOOTHILL_MEMORY").value_or("").empty();
  const size_t devices = std::max<size_t>(device_count(), 1);
  const std::scoped_lock lock(mutex);
  const CardCache& card = all().devices.at(device).card;
  const size_t share = chosen || is_dry() ? SIZE_MAX : all().host_bytes / 2 / devices;
  return std::min(card.free(), share - std::min(share, card.reserved()));
}

}  // namespace foothill::runtime::memory

std::span<const std::byte> foothill::runtime::device_extent_of(const void* data) {
  const std::scoped_lock lock(memory::mutex);
  return memory::extent_of(data);
}
